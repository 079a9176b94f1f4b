//! Lines for a person to read. Text that comes from data is escaped, so that it cannot steer the terminal.

use std::io::Write;

use anyhow::Result;

use crate::client::Rows;

/// Whether a character is a control, or changes the direction of the text after it.
fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text with the characters that would steer a terminal spelled out.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_terminal(character) {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// Writes a line to stdout. Unlike `println!`, it does not panic when the reader has left.
pub fn print_line(line: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", printable(line))?)
}

pub fn print_error(error: &anyhow::Error) {
    let lines: Vec<String> = format!("{error:#}").lines().map(printable).collect();
    eprintln!("error: {}", lines.join("\n"));
}

/// Says on stderr why an answer is incomplete, and what the request cost if that was asked.
pub fn print_notes(rows: &Rows) {
    for reason in rows.incompleteness_reasons() {
        eprintln!("warning: the answer is incomplete: {}", printable(reason));
    }
    if let Some(statistics) = &rows.statistics {
        eprintln!("{}", String::from_utf8_lossy(statistics));
    }
}
