//! Tests of the JSON format of a listing.

use std::io::Read;

use proptest::prelude::*;

use crate::Listing;
use crate::arbitrary::generate_listing;
use crate::listing::FailedListing;

fn get_parse_error(text: &str) -> String {
    Listing::from_json(text).unwrap_err().to_string()
}

/// A listing that spans several reads, with multi-byte characters and one task on each line.
fn create_large_listing() -> String {
    let format_task = |index: usize| {
        let model = "é€".repeat(index % 50 + 1);
        format!(
            r#"{{"name": "a/{index}", "devices": [{{"name": "/gpu:0", "model": "{model}", "memory_bytes": 1.5e3}}]}}"#
        )
    };
    format!("{{\"tasks\": [\n{}\n]}}", (0..4_000).map(format_task).collect::<Vec<_>>().join(",\n"))
}

proptest! {
    #[test]
    fn a_written_listing_reads_back_unchanged(listing in generate_listing()) {
        let json = serde_json::to_string_pretty(&listing).unwrap();
        prop_assert_eq!(Listing::from_json(&json).unwrap(), listing);
    }

    #[test]
    fn a_truncated_listing_is_an_error(listing in generate_listing(), cut in any::<prop::sample::Index>()) {
        let json = serde_json::to_vec(&listing).unwrap();
        prop_assert!(Listing::from_json_reader(&json[..cut.index(json.len())]).is_err());
    }
}

#[test]
fn a_value_may_be_split_across_reads_at_any_byte() {
    let json = r#"{"version": 10e-1, "tasks": [{"name": "a/0", "host": "é€", "devices": [{"name": "/gpu:0", "memory_bytes": 1.5e3}]}], "x": -1}"#;
    let expected = Listing::from_json(json).unwrap();
    for split_offset in 0..json.len() {
        let padding = " ".repeat((256 << 10) - split_offset);
        assert_eq!(Listing::from_json(&(padding + json)).unwrap(), expected);
    }
}

#[test]
fn utf16_with_a_byte_order_mark_is_decoded() {
    let json = create_large_listing();
    let bytes: Vec<u8> =
        format!("\u{feff}{json}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Listing::from_json_reader(&bytes[..]).unwrap(), Listing::from_json(&json).unwrap());
}

#[test]
fn an_error_names_the_field_and_its_line_in_the_whole_document() {
    let json = create_large_listing().replace(r#""a/3000""#, r#""a/3000", "state": "gone""#);
    let message = get_parse_error(&json);
    assert!(message.starts_with("tasks[3000].state: 'gone' is not a state"), "{message}");
    assert!(message.ends_with("at line 3002 column 34"), "{message}");
}

#[test]
fn malformed_documents_are_rejected() {
    for (json, expected) in [
        ("", "not a JSON object"),
        ("[]", "not a JSON object"),
        ("{}", "no \"tasks\""),
        (r#"{"tasks": null}"#, "not a list"),
        (r#"{"tasks": [], "tasks": []}"#, "appears twice"),
        (r#"{"tasks": []} {}"#, "expected the end of the input at line 1 column 15"),
        (r#"{"tasks": [{"name": "a/0"},]}"#, "invalid JSON"),
        (r#"{"tasks": [{}]}"#, "tasks[0] has no \"name\""),
        (r#"{"tasks": [{"name": "a/0", "state": ""}]}"#, "tasks[0].state"),
        (r#"{"tasks": [{"name": "a/0", "probed_at": "9999-12-31T23:59:59-01:00"}]}"#, "not a time"),
        (r#"{"version": 2, "tasks": [1]}"#, "format version 2"),
    ] {
        assert!(get_parse_error(json).contains(expected), "{json}: {}", get_parse_error(json));
    }
}

#[test]
fn a_failed_listing_does_not_read_as_an_empty_one() {
    let json = serde_json::to_string(&FailedListing("the target is refused")).unwrap();
    assert!(get_parse_error(&json).ends_with("failed: the target is refused"));
}

#[test]
fn an_endless_task_is_rejected_at_the_limit() {
    let reader = br#"{"tasks": [{"name": ""#.chain(std::io::repeat(b'a'));
    let message = Listing::from_json_reader(reader).unwrap_err().to_string();
    assert_eq!(message, "tasks[0] exceeds the limit of 16 MiB");
}

#[test]
fn a_list_in_a_task_is_rejected_at_the_limit() {
    let json = format!(r#"{{"tasks": [{{"devices": [{}{{}}]}}]}}"#, "{},".repeat(1_024));
    assert!(
        get_parse_error(&json).starts_with("tasks[0].devices: the list exceeds the limit of 1024")
    );
}
