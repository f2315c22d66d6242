use super::{CUDA, Candidate, HIP, LEVEL_ZERO, LIST, RANGES, ROCR};

const UUID: &str = "GPU-9e8d0000-00aa-4b00-8000-0000000000c0";

#[test]
fn cuda_ordinals_wrap_at_32_bits() {
    let candidates = [Candidate::new(0, None), Candidate::new(1, None)];
    for (mask, expected) in [
        ("4294967297,4294967296", &[1, 0][..]),
        ("0,4294967296", &[]),
        ("1,4294967295,0", &[1]),
        ("1,99999999999999999999,0", &[1]),
    ] {
        assert_eq!(CUDA.select_visible(Some(mask), &candidates), expected, "{mask}");
    }
}

#[test]
fn every_prefix_of_a_uuid_selects_it() {
    let candidates = [Candidate::new(0, Some(UUID))];
    for length in "GPU-9".len()..=UUID.len() {
        for dialect in [CUDA, ROCR, HIP] {
            assert_eq!(dialect.select_visible(Some(&UUID[..length]), &candidates), [0]);
        }
    }
}

/// Exhaustive over all masks of four tokens.
#[test]
fn no_mask_selects_a_duplicate_or_nonexistent_device() {
    let tokens = ["", "0", "1", "9", ",", "-", " ", "é", "GPU-9", UUID];
    let candidates = [Candidate::new(0, Some(UUID)), Candidate::new(1, Some("GPU-91"))];
    for number in 0..10_000 {
        let mask = [1, 10, 100, 1_000].map(|divisor| tokens[number / divisor % 10]).concat();
        for dialect in [CUDA, ROCR, HIP, LIST, RANGES, LEVEL_ZERO] {
            let visible = dialect.select_visible(Some(&mask), &candidates);
            assert!(matches!(visible[..], [] | [0 | 1] | [0, 1] | [1, 0]), "{mask}: {visible:?}");
        }
    }
}
