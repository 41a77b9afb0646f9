//! Makes a doctest module of every page of the manual, so that no page can be left out.

use std::{env, error::Error, fs, path::Path};

/// A package outside the workspace compiles this page, since it needs large dependencies.
const COMPILED_ELSEWHERE: &str = "third-party-clients";

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    println!("cargo::rerun-if-changed={}", root.join("docs").display());
    let mut modules = String::new();
    for (folder, prefix) in
        [(".", ""), ("docs", ""), ("docs/layers", ""), ("docs/recipes", "recipe_")]
    {
        for entry in fs::read_dir(root.join(folder)).into_iter().flatten() {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".md"));
            if let Some(name) = name.filter(|&name| name != COMPILED_ELSEWHERE) {
                let name = name.to_lowercase().replace('-', "_");
                modules += &format!("#[doc = include_str!({path:?})] mod {prefix}{name} {{}}\n");
            }
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("pages.rs"), modules)?)
}
