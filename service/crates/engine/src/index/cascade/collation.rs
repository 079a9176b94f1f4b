//! Tells which texts a collation might take for equal. The collation of a column is not known.

/// The base letter of each character from U+00C0 to U+017F. A dash stands for none.
const LATIN_LETTERS: &[u8; 192] = b"aaaaaa-ceeeeiiiidnooooo-ouuuuy--aaaaaa-ceeeeiiiidnooooo-ouuuuy-y\
aaaaaaccccccccddddeeeeeeeeeegggggggghhhhiiiiiiiiii--jjkkkllllllllllnnnnnnnnnoooooo--rrrrrrssssssssttttttuuuuuuuuuuuuwwyyyzzzzzzs";
/// The base letters of the Vietnamese characters from U+1EA0 on, each of which has a capital and a small form.
const VIETNAMESE_LETTERS: &[u8; 45] = b"aaaaaaaaaaaaeeeeeeeeiioooooooooooouuuuuuuyyyy";
/// Greek and Cyrillic letters with marks, and the same letters without them.
const MARKED_LETTERS: &str = "άέήίϊΐόύϋΰώςёѐйѝї";
const PLAIN_LETTERS: &str = "αεηιιιουυυωσееииі";
/// Small and voiced hiragana, and their plain forms.
const MARKED_KANA: &str = "ぁぃぅぇぉっゃゅょゎがぎぐげござじずぜぞだぢづでどばびぶべぼぱぴぷぺぽゔ";
const PLAIN_KANA: &str = "あいうえおつやゆよわかきくけこさしすせそたちつてとはひふへほはひふへほう";
const KATAKANA_OFFSET: u32 = 'ァ' as u32 - 'ぁ' as u32;
const FULL_WIDTH_OFFSET: u32 = '！' as u32 - '!' as u32;

/// Appends a text without its letter case, accents, width and trailing spaces. Texts that MySQL's common collations
/// take for equal then have the same bytes. So do some that they tell apart.
pub fn push_folded(text: &str, folded: &mut Vec<u8>) {
    let text = text.trim_end_matches(' ');
    if text.is_ascii() {
        folded.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
        return;
    }
    for character in text.chars().flat_map(char::to_lowercase) {
        match character {
            'ß' => folded.extend(b"ss"),
            'æ' => folded.extend(b"ae"),
            'œ' => folded.extend(b"oe"),
            'ĳ' => folded.extend(b"ij"),
            '\u{300}'..='\u{36f}' | '\u{3099}' | '\u{309a}' | '\u{200b}'..='\u{200f}' | '\u{fe00}'..='\u{fe0f}' => {}
            _ => folded.extend(base_letter(character).encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

fn base_letter(character: char) -> char {
    let code = u32::from(character);
    let shifted = |offset| char::from_u32(code - offset).unwrap_or(character);
    match character {
        '\u{c0}'..='\u{17f}' => match LATIN_LETTERS[code as usize - 0xc0] {
            b'-' => character,
            letter => letter.into(),
        },
        '\u{1ea0}'..='\u{1ef9}' => VIETNAMESE_LETTERS[(code as usize - 0x1ea0) / 2].into(),
        'ơ' => 'o',
        'ư' => 'u',
        'ș' => 's',
        'ț' => 't',
        '\u{370}'..='\u{4ff}' => translated(character, MARKED_LETTERS, PLAIN_LETTERS),
        'ぁ'..='ゖ' => translated(character, MARKED_KANA, PLAIN_KANA),
        'ァ'..='ヶ' => translated(shifted(KATAKANA_OFFSET), MARKED_KANA, PLAIN_KANA),
        '！'..='～' => shifted(FULL_WIDTH_OFFSET),
        _ => character,
    }
}

fn translated(character: char, from: &str, to: &str) -> char {
    from.chars().zip(to.chars()).find(|(marked, _)| *marked == character).map_or(character, |(_, plain)| plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(text: &str) -> String {
        let mut bytes = Vec::new();
        push_folded(text, &mut bytes);
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn case_accents_width_and_trailing_spaces_make_no_difference() {
        assert_eq!(folded(" Ab  "), " ab");
        assert_eq!(folded("Crème Łódź Straße Žluťoučký"), "creme lodz strasse zlutoucky");
        assert_eq!(folded("Việt e\u{301} Ａ"), "viet e a");
        assert_eq!(folded("パン Ёж"), "はん еж");
        assert_ne!(folded("請求"), folded("測試"));
    }
}
