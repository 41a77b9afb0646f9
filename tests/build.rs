//! Makes a doctest module of every page of the manual, so that no page can be left out.

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    let mut modules = String::new();
    for folder in [".", "docs", "docs/layers"] {
        if folder != "." {
            println!("cargo::rerun-if-changed={}", root.join(folder).display());
        }
        for entry in fs::read_dir(root.join(folder))? {
            let path = entry?.path();
            if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".md"))
            {
                let name = name.to_lowercase().replace('-', "_");
                modules += &format!("#[doc = include_str!({path:?})] mod {name} {{}}\n");
            }
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("pages.rs"), modules)?)
}
