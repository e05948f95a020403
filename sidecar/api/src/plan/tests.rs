//! Tests of the sizing rules, by example and by property.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::instance;
use crate::size::{GIB, KIB, MIB};

/// Describes a machine as the labels of a node of that type would.
fn labelled(instance_type: &str) -> Machine {
    let instance = instance::lookup(instance_type).unwrap();
    Machine {
        vcpus: instance.vcpus,
        memory_bytes: instance.memory_bytes,
        family: Some(instance::family(instance_type).into()),
        nvme_count: Some(instance.nvme_count),
        ..Machine::default()
    }
}

#[test]
fn instance_types_get_their_plans() {
    for (name, read_size_mib, readers, part_size_mib, downloads) in [
        ("i8ge.12xlarge", 4, 48, 64, 48),
        ("i8ge.xlarge", 1, 4, 54, 10),
        ("m6id.4xlarge", 1, 8, 64, 16),
        ("m6id.large", 1, 2, 20, 10),
    ] {
        let plan = plan(&labelled(name), &Settings::default()).unwrap();
        assert_eq!(plan.read_size_bytes, read_size_mib * MIB, "{name}");
        assert_eq!(plan.readers, readers, "{name}");
        assert_eq!(plan.part_size_bytes, part_size_mib * MIB, "{name}");
        assert_eq!(plan.downloads, downloads, "{name}");
    }
}

#[test]
fn buffered_mode_and_tuning_off_both_read_buffered() {
    let machine = labelled("i8ge.12xlarge");
    let buffered = Settings { io_mode: IoMode::Buffered, ..Settings::default() };
    let off = Settings { tuning_off: true, readers: Some(9), ..Settings::default() };
    for (settings, readers) in [(buffered, 24), (off, 1)] {
        let plan = plan(&machine, &settings).unwrap();
        assert_eq!((plan.io_mode, plan.readers), (IoMode::Buffered, readers));
    }
}

#[test]
fn settings_outrank_the_device_which_outranks_labels() {
    let device = Device { description: "md0".into(), drives: 3, chunk_bytes: Some(768 * KIB) };
    let machine = Machine { device: Some(device), ..labelled("i8ge.12xlarge") };
    assert_eq!(plan(&machine, &Settings::default()).unwrap().read_size_bytes, 2 * 3 * 768 * KIB);
    let explicit = Settings { read_size_bytes: Some(128 * KIB), ..Settings::default() };
    assert_eq!(plan(&machine, &explicit).unwrap().read_size_bytes, 128 * KIB);
}

#[test]
fn a_cpu_limit_caps_the_readers() {
    let machine = Machine { cpu_limit: Some(3), ..labelled("i8ge.12xlarge") };
    assert_eq!(plan(&machine, &Settings::default()).unwrap().readers, 3);
}

#[test]
fn a_limit_below_the_smallest_plan_names_what_is_needed() {
    let machine = Machine { memory_limit_bytes: Some(32 * MIB), ..labelled("i8ge.xlarge") };
    let error = plan(&machine, &Settings::default()).unwrap_err();
    assert_eq!(error.problem, "a memory limit of 32 MiB is too small");
    assert_eq!(error.hint, "allow at least 67 MiB");
}

#[test]
fn an_unaligned_read_size_is_refused() {
    let settings = Settings { read_size_bytes: Some(4_000_000), ..Settings::default() };
    assert!(plan(&labelled("i8ge.xlarge"), &settings).unwrap_err().hint.contains("multiple of 8KiB"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_plan_fits_its_machine(vcpus in 1u32..400, gib in 1u64..4000, drives in 0u32..32, limit_mib in 66u64..9000) {
        let machine = Machine {
            vcpus,
            memory_bytes: gib * GIB,
            nvme_count: Some(drives),
            memory_limit_bytes: Some(limit_mib * MIB),
            ..Machine::default()
        };
        let plan = plan(&machine, &Settings::default()).unwrap();
        prop_assert!(plan.memory_bytes <= limit_mib * MIB);
        prop_assert!(plan.buffer_bytes().max(plan.restore_buffer_bytes()) <= gib * GIB / 20);
        prop_assert!(plan.readers >= 1 && plan.part_size_bytes >= 5 * MIB);
    }
}
