//! No mask selects a duplicate or nonexistent device.
#![no_main]

use std::collections::BTreeSet;

use devd_probe::mask::{CUDA, Candidate, HIP, LEVEL_ZERO, LIST, RANGES, ROCR};

libfuzzer_sys::fuzz_target!(|mask: &str| {
    let uuids = ["GPU-a0", "GPU-a1", "GPU-b", "GPU-aé"].into_iter().enumerate();
    let mut candidates: Vec<_> =
        uuids.map(|(ordinal, uuid)| Candidate::new(ordinal, Some(uuid))).collect();
    candidates.push(Candidate { ordinal: None, names: vec!["MIG-c".into(), "0.1".into()] });
    for dialect in [CUDA, ROCR, HIP, LIST, RANGES, LEVEL_ZERO] {
        let visible = dialect.select_visible(Some(mask), &candidates);
        let distinct: BTreeSet<_> =
            visible.iter().filter(|&&index| index < candidates.len()).collect();
        assert_eq!(distinct.len(), visible.len());
    }
});
