//! The escapes that Snowflake's strings have and MySQL's lack: `\f`, `\ooo` in octal, `\xhh` and `\uhhhh`.

/// The value of a string whose text between its single quotes is `raw`, if it has any of these escapes.
pub fn unescape(raw: &str) -> Option<String> {
    let mut value = String::with_capacity(raw.len());
    let mut has_own_escape = false;
    let mut rest = raw;
    while let Some(character) = take_first(&mut rest) {
        match character {
            '\\' if let Some(coded) = take_coded(&mut rest) => {
                has_own_escape = true;
                value.push(coded);
            }
            '\\' => push_common_escape(&mut value, take_first(&mut rest)?),
            '\'' => value.push(take_first(&mut rest)?),
            other => value.push(other),
        }
    }
    has_own_escape.then_some(value)
}

fn take_first(text: &mut &str) -> Option<char> {
    let first = text.chars().next()?;
    *text = &text[first.len_utf8()..];
    Some(first)
}

/// Takes what follows a backslash, if it is one of Snowflake's own escapes.
fn take_coded(text: &mut &str) -> Option<char> {
    if let Some(rest) = text.strip_prefix('f') {
        *text = rest;
        return Some('\u{c}');
    }
    let (digits, radix) = match text.as_bytes().first()? {
        b'x' => (1..3, 16),
        b'u' => (1..5, 16),
        _ => (0..3, 8),
    };
    let code = text.get(digits.clone())?.chars().try_fold(0, |code, digit| Some(code * radix + digit.to_digit(radix)?));
    let character = char::from_u32(code?)?;
    *text = &text[digits.end..];
    Some(character)
}

fn push_common_escape(value: &mut String, escaped: char) {
    match escaped {
        '0' => value.push('\0'),
        'b' => value.push('\u{8}'),
        'n' => value.push('\n'),
        'r' => value.push('\r'),
        't' => value.push('\t'),
        // These keep their backslash, for LIKE.
        '%' | '_' => value.extend(['\\', escaped]),
        other => value.push(other),
    }
}
