//! No two modules of the sidecar or of the operator import each other, directly or through others.
//!
//! Modules are compared with their siblings: an import anywhere in `backup/` of anything in `repository/` counts as
//! `backup` importing `repository`. A child may use what its parent defines, and tests may use anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::project;

/// The names from the crate's root down to a module or an item.
type ItemPath = Vec<String>;

/// Collects a crate's modules, and the paths that each of them names.
#[derive(Default)]
struct Imports {
    current_module: ItemPath,
    by_module: BTreeMap<ItemPath, Vec<ItemPath>>,
    /// The modules that the file being read declares, and that have files of their own.
    declared_children: Vec<String>,
}

impl Imports {
    /// Reads a module's file, and then those of its children, which lie in `children_dir`.
    fn read_module(&mut self, module: &[String], file: &Path, children_dir: &Path) {
        let source = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        self.current_module = module.to_vec();
        self.by_module.entry(module.to_vec()).or_default();
        self.visit_file(&syn::parse_file(&source).unwrap());
        for child in std::mem::take(&mut self.declared_children) {
            let dir = children_dir.join(&child);
            let file = if dir.join("mod.rs").exists() { dir.join("mod.rs") } else { dir.with_extension("rs") };
            self.read_module(&[module, &[child]].concat(), &file, &dir);
        }
    }

    fn record(&mut self, names: &[String]) {
        let mut path = self.current_module.clone();
        for name in names {
            match name.as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ => path.push(name.clone()),
            }
        }
        self.by_module.entry(self.current_module.clone()).or_default().push(path);
    }

    fn record_use_tree(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let extended = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.record_use_tree(&extended(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.record(&extended(&name.ident)),
            syn::UseTree::Rename(rename) => self.record(&extended(&rename.ident)),
            syn::UseTree::Glob(_) => self.record(prefix),
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.record_use_tree(prefix, item);
                }
            }
        }
    }

    /// Returns, for each module, the siblings that it or any of its descendants imports.
    fn between_siblings(&self) -> BTreeMap<&[String], BTreeSet<&[String]>> {
        let mut siblings = BTreeMap::<_, BTreeSet<_>>::new();
        for (module, paths) in &self.by_module {
            for path in paths {
                let Some(depth) = module.iter().zip(path).position(|(own, other)| own != other) else { continue };
                if self.by_module.contains_key(&path[..=depth]) {
                    siblings.entry(&module[..=depth]).or_default().insert(&path[..=depth]);
                }
            }
        }
        siblings
    }
}

impl<'ast> Visit<'ast> for Imports {
    fn visit_item_mod(&mut self, module: &'ast syn::ItemMod) {
        let is_for_tests = module.attrs.contains(&syn::parse_quote!(#[cfg(test)]));
        if !is_for_tests {
            assert!(module.content.is_none(), "give the module {} a file of its own", module.ident);
            self.declared_children.push(module.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        self.record_use_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        self.record(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        visit::visit_path(self, path);
    }
}

/// Returns the modules that lie on a cycle of imports. `root` is the crate's `lib.rs` or `main.rs`.
fn modules_in_cycles(root: &Path) -> Vec<String> {
    let mut imports = Imports::default();
    imports.read_module(&[], root, root.parent().unwrap());
    let siblings = imports.between_siblings();
    let reaches_itself = |start: &[String]| {
        let mut reached = BTreeSet::new();
        let mut to_visit = vec![start];
        while let Some(module) = to_visit.pop() {
            to_visit.extend(siblings.get(module).into_iter().flatten().filter(|imported| reached.insert(**imported)));
        }
        reached.contains(start)
    };
    siblings.keys().filter(|module| reaches_itself(module)).map(|module| module.join("::")).collect()
}

#[test]
fn no_module_is_in_a_cycle() {
    for root in ["sidecar/src/lib.rs", "sidecar/api/src/lib.rs", "operator/src/main.rs"] {
        assert_eq!(modules_in_cycles(&project(root)), Vec::<String>::new(), "in {root}");
    }
}

#[test]
fn a_cycle_through_a_child_and_a_third_module_is_found() {
    let scratch = Scratch::default();
    std::fs::create_dir(scratch.path("a")).unwrap();
    for (file, source) in [
        ("lib.rs", "mod a; mod b; mod c; mod innocent;"),
        ("a/mod.rs", "mod child;"),
        ("a/child.rs", "use crate::{b::Item, innocent};"),
        ("b.rs", "fn f() { super::c::g() }"),
        ("c.rs", "use crate::a::*;"),
        ("innocent.rs", "#[cfg(test)] mod tests { use crate::a; }"),
    ] {
        std::fs::write(scratch.path(file), source).unwrap();
    }
    assert_eq!(modules_in_cycles(&scratch.path("lib.rs")), ["a", "b", "c"]);
}
