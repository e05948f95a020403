//! What an EC2 instance type's name says about its CPUs, memory and local drives.
//!
//! Drive counts follow EC2's published instance store specifications.

use crate::size::GIB;

const VCPUS_PER_XLARGE: u32 = 4;

/// The hardware of one instance type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    pub vcpus: u32,
    pub memory_bytes: u64,
    pub nvme_count: u32,
}

/// Instance families that come in the same sizes.
struct Family {
    names: &'static [&'static str],
    gib_per_vcpu: u64,
    /// Each entry gives one size's vCPUs and then its drives. The smallest size comes first.
    sizes: &'static [(u32, u32)],
}

#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    Family { names: &["i8g", "i7i"], gib_per_vcpu: 8,
        sizes: &[(2, 1), (4, 1), (8, 1), (16, 1), (32, 2), (48, 3), (64, 4), (96, 6), (192, 12)] },
    Family { names: &["i4i"], gib_per_vcpu: 8,
        sizes: &[(2, 1), (4, 1), (8, 1), (16, 1), (32, 2), (48, 3), (64, 4), (96, 6), (128, 8)] },
    Family { names: &["i8ge", "i7ie"], gib_per_vcpu: 8,
        sizes: &[(2, 1), (4, 1), (8, 2), (12, 1), (24, 2), (48, 4), (72, 6), (96, 8), (192, 16)] },
    Family { names: &["i3en"], gib_per_vcpu: 8,
        sizes: &[(2, 1), (4, 1), (8, 2), (12, 1), (24, 2), (48, 4), (96, 8)] },
    Family { names: &["m6id"], gib_per_vcpu: 4,
        sizes: &[(2, 1), (4, 1), (8, 1), (16, 1), (32, 1), (48, 2), (64, 2), (96, 4), (128, 4)] },
    Family { names: &["m7gd"], gib_per_vcpu: 4,
        sizes: &[(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (32, 1), (48, 2), (64, 2)] },
    Family { names: &["r8gd"], gib_per_vcpu: 8,
        sizes: &[(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (32, 1), (48, 3), (64, 2), (96, 3), (192, 6)] },
];

/// Gives the part of an instance type before its size: `i8ge` of `i8ge.12xlarge`.
pub fn family(instance_type: &str) -> &str {
    instance_type.split_once('.').map_or(instance_type, |(family, _)| family)
}

/// Whether the family's drives deliver more than half of its CPUs can compress.
pub fn is_dense_nvme(family: &str) -> bool {
    ["i8g", "i8ge", "i7i", "i7ie"].contains(&family)
}

/// Lists the families that [`lookup`] knows.
pub fn known_families() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().flat_map(|family| family.names.iter().copied())
}

/// Gives `None` for a family that is not in the table, or for a size in which the family does not come.
pub fn lookup(instance_type: &str) -> Option<Instance> {
    let (family_name, size_name) = instance_type.split_once('.')?;
    let family = FAMILIES.iter().find(|family| family.names.contains(&family_name))?;
    let vcpus = family.vcpus_of_size(size_name)?;
    let nvme_count = family.drives_with_vcpus(vcpus)?;
    let memory_bytes = u64::from(vcpus) * family.gib_per_vcpu * GIB;
    Some(Instance { vcpus, memory_bytes, nvme_count })
}

impl Family {
    fn vcpus_of_size(&self, size_name: &str) -> Option<u32> {
        match size_name {
            "medium" => Some(1),
            "large" => Some(2),
            "xlarge" => Some(VCPUS_PER_XLARGE),
            // A plain `metal` is the family's largest size.
            "metal" => self.sizes.last().map(|&(vcpus, _drives)| vcpus),
            _ => xlarge_multiple(size_name)?.checked_mul(VCPUS_PER_XLARGE),
        }
    }

    fn drives_with_vcpus(&self, wanted_vcpus: u32) -> Option<u32> {
        let &(_vcpus, drives) = self.sizes.iter().find(|&&(vcpus, _drives)| vcpus == wanted_vcpus)?;
        Some(drives)
    }
}

/// Gives the 24 of `24xlarge` or of `metal-24xl`.
fn xlarge_multiple(size_name: &str) -> Option<u32> {
    let digits = match size_name.strip_suffix("xlarge") {
        Some(digits) => digits,
        None => size_name.strip_prefix("metal-")?.strip_suffix("xl")?,
    };
    digits.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_resolve_to_cpus_memory_and_drives() {
        for (name, vcpus, gib, drives) in [
            ("i8ge.12xlarge", 48, 384, 4),
            ("i8ge.3xlarge", 12, 96, 1),
            ("i8g.metal-24xl", 96, 768, 6),
            ("i4i.metal", 128, 1024, 8),
            ("m7gd.medium", 1, 4, 1),
        ] {
            let expected = Instance { vcpus, memory_bytes: gib * GIB, nvme_count: drives };
            assert_eq!(lookup(name), Some(expected), "{name}");
        }
    }

    #[test]
    fn sizes_that_do_not_exist_are_unknown() {
        for name in ["i8ge.4xlarge", "i8ge", "t3.large", "i8g.4294967295xlarge", ""] {
            assert_eq!(lookup(name), None, "{name}");
        }
    }
}
