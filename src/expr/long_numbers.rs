//! Keeps the digits of the numbers in JSON that a float would round. They become text, as they do in CSV.

/// A float keeps every number of up to this many digits.
const SAFE_DIGITS: usize = 15;

/// Puts quotes around each number that would lose digits. Returns `None` if there is none. The JSON must be valid.
pub fn quote_long_numbers(json: &str) -> Option<String> {
    let bytes = json.as_bytes();
    let mut quoted = String::new();
    let mut copied = 0;
    let mut position = 0;

    while let Some(byte) = bytes.get(position) {
        let start = position;
        position += 1;
        if *byte == b'"' {
            position += length_of_string(&bytes[position..]);
        } else if matches!(byte, b'-' | b'0'..=b'9') {
            position += bytes[position..].iter().take_while(|byte| b"0123456789.eE+-".contains(byte)).count();
            let number = &json[start..position];
            if loses_digits(number) {
                quoted.extend([&json[copied..start], "\"", number, "\""]);
                copied = position;
            }
        }
    }
    (copied > 0).then(|| quoted + &json[copied..])
}

/// Counts the bytes up to and including the quote that closes a string.
fn length_of_string(after_quote: &[u8]) -> usize {
    let mut is_escaped = false;
    for (index, &byte) in after_quote.iter().enumerate() {
        if byte == b'"' && !is_escaped {
            return index + 1;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    after_quote.len()
}

fn loses_digits(number: &str) -> bool {
    // A program that writes an exponent had a float itself.
    if number.len() <= SAFE_DIGITS || number.contains(['e', 'E']) {
        return false;
    }
    if !number.contains('.') {
        return number.parse::<i64>().is_err() && number.parse::<u64>().is_err();
    }
    let shortest = number.trim_end_matches('0').trim_end_matches('.');
    number.parse::<f64>().is_ok_and(|float| float.to_string() != shortest)
}
