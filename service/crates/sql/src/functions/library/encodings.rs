//! MySQL's functions that spell bytes and numbers in other ways, and its hashes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use md5::{Digest, Md5};
use sha2::{Sha224, Sha256, Sha384, Sha512};
use uuid::Uuid;

use crate::functions::arguments::{Operands, binary, boolean, new_text, operand_text, signed, small_integer};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::outcome::{NoValue, OrNull, Outcome, invalid, null_unless, optional};
use crate::functions::values::value::Value;

const BASE64_LINE_LENGTH: usize = 76;

pub const FUNCTIONS: &[Definition] = &[
    define("ascii(text)", small_integer, |call| Ok(Value::integer(call.bytes(0)?.first().copied().unwrap_or(0)))),
    define("ord(text)", signed, ord).on(Operands::One(0)),
    define("char(number, ...)", binary, bytes_of_numbers).taking_nulls(),
    define("hex(value)", new_text, to_hex),
    define("unhex(text)", binary, from_hex),
    define("bin(number)", new_text, |call| change_base(&call.text(0)?, 10, 2)),
    define("oct(number)", new_text, |call| change_base(&call.text(0)?, 10, 8)),
    define("conv(number, from_base, to_base)", new_text, conv),
    define("to_base64(bytes)", new_text, to_base64),
    define("from_base64(text)", binary, from_base64),
    define("encode(bytes, encoding)", new_text, encode),
    define("md5(bytes)", new_text, |call| hex_text(&Md5::digest(call.bytes(0)?))),
    define("sha1|sha(bytes)", new_text, |call| hex_text(&<sha1::Sha1 as sha1::Digest>::digest(call.bytes(0)?))),
    define("sha2(bytes[, bits])", new_text, sha2),
    define("crc32(bytes)", signed, |call| Ok(Value::integer(crc32fast::hash(&call.bytes(0)?)))),
    define("soundex(text)", operand_text, soundex).on(Operands::One(0)),
    define("bin_to_uuid(bytes[, swap])", new_text, bin_to_uuid).taking_nulls(),
    define("uuid_to_bin(text[, swap])", binary, uuid_to_bin).taking_nulls(),
    define("is_uuid(text)", boolean, |call| Ok(Value::Boolean(parse_uuid(&call.bytes(0)?).is_some()))),
    define("inet_aton(text)", signed, inet_aton),
    define("inet_ntoa(number)", new_text, inet_ntoa),
    define("inet6_aton(text)", binary, inet6_aton),
    define("inet6_ntoa(bytes)", new_text, inet6_ntoa),
    define("is_ipv4(text)", boolean, |call| Ok(Value::Boolean(parse_ipv4(&call.text(0)?).is_some()))),
    define("is_ipv6(text)", boolean, |call| Ok(Value::Boolean(call.text(0)?.parse::<Ipv6Addr>().is_ok()))),
];

fn hex_text(bytes: &[u8]) -> Outcome<Value<'static>> {
    Ok(Value::text(hex::encode(bytes)))
}

/// The bytes of the first character, as a number.
fn ord<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let bytes = call.bytes(0)?;
    let is_utf8 = !call.site.is_binary && call.site.collation.charset().starts_with("utf8");
    let width = if is_utf8 { call.text(0)?.chars().next().map_or(0, char::len_utf8) } else { 1 };
    Ok(Value::integer(bytes.iter().take(width).fold(0, |number, byte| number << 8 | u32::from(*byte))))
}

fn bytes_of_numbers<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let mut bytes = Vec::new();
    for index in 0..call.count() {
        if let Some(number) = optional(call.bits(index))? {
            bytes.extend_from_slice(&Value::Bits(number & u64::from(u32::MAX)).to_bytes());
        }
    }
    Ok(Value::Bytes(bytes.into()))
}

fn to_hex<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::text(match call.value(0)? {
        Value::Boolean(_)
        | Value::Integer(_)
        | Value::Bits(_)
        | Value::Decimal(_)
        | Value::Float(_)
        | Value::Double(_) => {
            format!("{:X}", call.bits(0)?)
        }
        _ => hex::encode_upper(call.bytes(0)?),
    }))
}

fn from_hex<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let digits = call.bytes(0)?;
    let padding: &[u8] = if digits.len() % 2 == 1 { b"0" } else { b"" };
    Ok(Value::Bytes(hex::decode([padding, &digits].concat()).ok().or_null()?.into()))
}

fn conv<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    match call.value(0)? {
        Value::Bits(bits) => change_base(&bits.to_string(), 10, call.integer(2)?),
        _ => change_base(&call.text(0)?, call.integer(1)?, call.integer(2)?),
    }
}

/// The number has 64 bits. A negative base reads or writes them as signed.
fn change_base(text: &str, from: i64, to: i64) -> Outcome<Value<'static>> {
    null_unless(!text.is_empty() && [from, to].iter().all(|base| (2..=36).contains(&base.abs())))?;
    let (from_radix, to_radix) = (from.unsigned_abs() as u32, to.unsigned_abs());
    let text = text.trim_start();
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text).chars().map_while(|digit| digit.to_digit(from_radix));
    let magnitude =
        digits.fold(0_i128, |number, digit| number.saturating_mul(from_radix.into()).saturating_add(digit.into()));
    let number = if text.starts_with('-') { -magnitude } else { magnitude };
    let bits = match number {
        _ if from < 0 => number.clamp(i64::MIN.into(), i64::MAX.into()) as u64,
        _ if magnitude > u64::MAX.into() => u64::MAX,
        _ => number as u64,
    };

    let is_negative = to < 0 && bits.cast_signed() < 0;
    let mut rest = if is_negative { bits.wrapping_neg() } else { bits };
    let mut reversed = Vec::new();
    while rest > 0 || reversed.is_empty() {
        reversed.extend(char::from_digit((rest % to_radix) as u32, to_radix as u32));
        rest /= to_radix;
    }
    reversed.extend(is_negative.then_some('-'));
    Ok(Value::Text(reversed.iter().rev().map(char::to_ascii_uppercase).collect()))
}

fn to_base64<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let bytes = call.bytes(0)?;
    let lines: Vec<_> = bytes.chunks(BASE64_LINE_LENGTH / 4 * 3).map(|line| BASE64_STANDARD.encode(line)).collect();
    Ok(Value::text(lines.join("\n")))
}

/// This is DataFusion's function, with a bound on its result.
fn encode<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let bytes = call.bytes(0)?;
    match &*call.text(1)? {
        "hex" => hex_text(&bytes),
        "base64" => Ok(Value::text(BASE64_STANDARD_NO_PAD.encode(bytes))),
        "base64pad" => Ok(Value::text(BASE64_STANDARD.encode(bytes))),
        _ => invalid("the encoding must be 'hex', 'base64' or 'base64pad'"),
    }
}

fn from_base64<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    let digits: Vec<u8> = call.bytes(0)?.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    Ok(Value::Bytes(LENIENT.decode(digits).ok().or_null()?.into()))
}

fn sha2<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let bytes = call.bytes(0)?;
    match call.integer_or(1, 256)? {
        224 => hex_text(&Sha224::digest(bytes)),
        0 | 256 => hex_text(&Sha256::digest(bytes)),
        384 => hex_text(&Sha384::digest(bytes)),
        512 => hex_text(&Sha512::digest(bytes)),
        _ => Err(NoValue::Null),
    }
}

/// MySQL's code is not cut to four characters, and a vowel does not part two consonants of one sound.
fn soundex<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    const SOUNDS: &[u8; 26] = b"01230120022455012623010202";
    let sound_of = |letter: char| if letter.is_ascii() { char::from(SOUNDS[letter as usize - 65]) } else { '0' };
    let text = call.text(0)?;
    let is_letter = |character: &char| character.is_ascii_alphabetic() || *character >= 'À';
    let mut letters = text.chars().filter(is_letter).map(|letter| letter.to_ascii_uppercase());
    let Some(first) = letters.next() else { return Ok(Value::text("")) };
    let mut code = String::from(first);
    let mut previous = sound_of(first);
    for sound in letters.map(sound_of).filter(|sound| *sound != '0') {
        if sound != previous {
            code.push(sound);
        }
        previous = sound;
    }
    Ok(Value::text(format!("{code:0<4}")))
}

fn parse_uuid(text: &[u8]) -> Option<Uuid> {
    Uuid::try_parse_ascii(text).ok().filter(|_| !text.starts_with(b"urn"))
}

/// Whether the parts of a UUID's time are stored highest first.
fn is_swapped(call: &Call<'_>) -> Outcome<bool> {
    Ok(optional(call.integer(1))?.is_some_and(|flag| flag != 0))
}

fn bin_to_uuid<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let Ok(mut bytes) = <[u8; 16]>::try_from(&*call.bytes(0)?) else { return invalid("a UUID has 16 bytes") };
    if is_swapped(call)? {
        bytes[..4].rotate_left(2);
        bytes[..8].rotate_left(4);
    }
    Ok(Value::text(Uuid::from_bytes(bytes).to_string()))
}

fn uuid_to_bin<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let Some(uuid) = parse_uuid(&call.bytes(0)?) else { return invalid("the text is not a UUID") };
    let mut bytes = uuid.into_bytes();
    if is_swapped(call)? {
        bytes[..8].rotate_left(4);
        bytes[..4].rotate_left(2);
    }
    Ok(Value::Bytes(bytes.to_vec().into()))
}

/// The numbers between the dots of an address. Unlike Rust, MySQL allows zeros in front of them.
fn address_parts(text: &str) -> Option<Vec<u8>> {
    let is_well_formed = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.split('.').map(|part| part.parse().ok().filter(|_| is_well_formed)).collect()
}

fn parse_ipv4(text: &str) -> Option<[u8; 4]> {
    address_parts(text)?.try_into().ok()
}

/// In a short form such as `127.1`, the last number is the last byte.
fn inet_aton<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let mut parts = address_parts(&call.text(0)?).filter(|parts| parts.len() <= 4).or_null()?;
    let last = parts.pop().or_null()?;
    parts.resize(3, 0);
    Ok(Value::integer(u32::from_be_bytes([parts[0], parts[1], parts[2], last])))
}

fn inet_ntoa<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::text(Ipv4Addr::from(u32::try_from(call.integer(0)?).ok().or_null()?).to_string()))
}

fn inet6_aton<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let text = call.text(0)?;
    Ok(Value::Bytes(match parse_ipv4(&text) {
        Some(bytes) => bytes.to_vec().into(),
        None => text.parse::<Ipv6Addr>().ok().or_null()?.octets().to_vec().into(),
    }))
}

fn inet6_ntoa<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let Value::Bytes(bytes) = call.value(0)? else { return Err(NoValue::Null) };
    let address = <[u8; 4]>::try_from(&**bytes).map(IpAddr::from);
    let address = address.or_else(|_| <[u8; 16]>::try_from(&**bytes).map(IpAddr::from));
    Ok(Value::text(address.ok().or_null()?.to_string()))
}
