//! Makes a module of each snippet in the recipe, named after its heading.

use std::{env, error::Error, fs, path::Path};

const RECIPE: &str = "../../docs/recipes/third-party-clients.md";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={RECIPE}");
    let mut modules = String::new();
    for section in fs::read_to_string(RECIPE)?.split("\n## ") {
        let name = section.lines().next().unwrap_or_default().replace('-', "_");
        for block in section.split("```rust\n").skip(1) {
            let (code, _) = block.split_once("```").ok_or("a snippet has no end")?;
            modules += &format!("pub mod {name} {{\n{code}}}\n");
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("recipe.rs"), modules)?)
}
