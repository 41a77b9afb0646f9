//! Makes a doctest module of every page of the manual, so that no page can be left out. It also
//! writes each recipe's code to a file, which `tests/recipes` includes and runs.

use std::{env, error::Error, fs, path::Path};

/// A package outside the workspace compiles this page, since it needs large dependencies.
const COMPILED_ELSEWHERE: &str = "third-party-clients";

fn main() -> Result<(), Box<dyn Error>> {
    let (root, out) =
        (Path::new(&env::var("CARGO_MANIFEST_DIR")?).join(".."), env::var("OUT_DIR")?);
    println!("cargo::rerun-if-changed={}", root.join("docs").display());
    let mut modules = String::new();
    for (folder, prefix) in
        [(".", ""), ("docs", ""), ("docs/layers", ""), ("docs/recipes", "recipe_")]
    {
        for entry in fs::read_dir(root.join(folder))? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".md"));
            let Some(name) = name.filter(|&name| name != COMPILED_ELSEWHERE) else { continue };
            let name = format!("{prefix}{}", name.to_lowercase().replace('-', "_"));
            modules += &format!("#[doc = include_str!({path:?})] mod {name} {{}}\n");
            if !prefix.is_empty() {
                let page = fs::read_to_string(&path)?;
                let program = first_rust_block(&page).unwrap_or_default();
                fs::write(Path::new(&out).join(format!("{name}.rs")), program)?;
            }
        }
    }
    Ok(fs::write(Path::new(&out).join("pages.rs"), modules)?)
}

fn first_rust_block(page: &str) -> Option<&str> {
    let (_attributes, code) = page.split_once("```rust")?.1.split_once('\n')?;
    Some(code.split_once("```")?.0)
}
