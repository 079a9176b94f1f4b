//! Splits an object or an array into the tokens directly inside it.

/// The members of an object, as the token of each name and the token of its value.
pub fn members(object: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut tokens = Tokens::inside(object);
    std::iter::from_fn(move || Some((tokens.next()?, tokens.next()?)))
}

/// The tokens of an array's elements.
pub fn elements(array: &str) -> impl Iterator<Item = &str> {
    Tokens::inside(array)
}

/// The tokens up to a closing bracket. Commas and colons are skipped unchecked.
struct Tokens<'a> {
    text: &'a str,
    /// The offset of the first byte that has not been read.
    offset: usize,
}

impl<'a> Tokens<'a> {
    /// `container` must start with its opening bracket.
    #[inline]
    fn inside(container: &'a str) -> Self {
        Self { text: container, offset: 1 }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    #[inline]
    fn next(&mut self) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        let mut start = self.offset;
        while matches!(bytes.get(start)?, b',' | b':' | b' ' | b'\n' | b'\r' | b'\t') {
            start += 1;
        }
        self.offset = match bytes[start] {
            b'}' | b']' => return None,
            b'"' => string_end(bytes, start)?,
            b'{' | b'[' => container_end(bytes, start)?,
            _ => bare_value_end(bytes, start)?,
        };
        self.text.get(start..self.offset)
    }
}

/// The offset just past the number, `true`, `false` or `null` at `start`.
#[inline]
fn bare_value_end(bytes: &[u8], start: usize) -> Option<usize> {
    let length = bytes[start..].iter().position(|byte| matches!(byte, b',' | b'}' | b']' | ..=b' '))?;
    Some(start + length)
}

/// The offset just past the string that opens at `start`.
#[inline]
fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut offset = start + 1;
    loop {
        offset += find_quote_or_backslash(bytes.get(offset..)?)?;
        if bytes[offset] == b'"' {
            return Some(offset + 1);
        }
        // A backslash escapes the byte after it.
        offset += 2;
    }
}

/// The offset just past the object or array that opens at `start`.
fn container_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut offset = start;
    let mut depth = 0_usize;
    loop {
        match bytes.get(offset)? {
            b'"' => offset = string_end(bytes, offset)? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(offset + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        offset += 1;
    }
}

/// Looks at eight bytes at once, which for the short strings of a row is quicker than setting up a vector search.
#[inline]
fn find_quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let marks = mark_bytes_equal_to(word, b'"') | mark_bytes_equal_to(word, b'\\');
        if marks != 0 {
            return Some(index * 8 + marks.trailing_zeros() as usize / 8);
        }
    }
    let in_tail = tail.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
    Some(words.len() * 8 + in_tail)
}

/// Sets the top bit of each byte of `word` that equals `wanted`. Only the lowest mark is certain: a borrow may mark
/// bytes above it too.
#[inline]
fn mark_bytes_equal_to(word: u64, wanted: u8) -> u64 {
    const LOW_BITS: u64 = 0x0101_0101_0101_0101;
    const TOP_BITS: u64 = LOW_BITS << 7;
    let zero_where_equal = word ^ (LOW_BITS * u64::from(wanted));
    zero_where_equal.wrapping_sub(LOW_BITS) & !zero_where_equal & TOP_BITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_keep_their_text() {
        let object = r#"{ "a\"" : 1.10 , "b":{"c":["}",2]},"d":"a long string that ends with \\","e":null}"#;
        let values: Vec<_> = members(object).map(|(_, value)| value).collect();
        assert_eq!(values, ["1.10", r#"{"c":["}",2]}"#, r#""a long string that ends with \\""#, "null"]);
    }
}
