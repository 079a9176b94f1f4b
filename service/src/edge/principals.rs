//! The access file: who there is, how each shows it, and what each may do.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use hex::FromHex;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::Value;
use snapflight_core::Instant;
use snapflight_core::access::{Access, Patterns, Right};
use snapflight_core::literal::Literal;

use super::oidc::Issuer;

const SHORTEST_TOKEN: usize = 16;

type TokenHash = [u8; SHA256_OUTPUT_LEN];

fn hash(token: &str) -> TokenHash {
    let mut hash = TokenHash::default();
    hash.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
    hash
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    oidc: Option<Issuer>,
    #[serde(default)]
    principals: Vec<Entry>,
}

impl File {
    fn parse(text: &str) -> Result<Self> {
        toml::from_str(text.trim_start_matches('\u{feff}')).map_err(|error: toml::de::Error| {
            // The parser's own message shows the line, which may hold a token.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
            anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message())
        })
    }
}

/// One `[[principals]]` table, as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    token: Option<String>,
    #[serde(default)]
    token_sha256: Vec<String>,
    certificate: Option<String>,
    claims: Option<BTreeMap<String, Value>>,
    rights: Vec<Right>,
    tables: Option<Patterns>,
    #[serde(default)]
    rows: BTreeMap<String, Value>,
    #[serde(default)]
    unscoped: Patterns,
    #[serde(default)]
    masked: Patterns,
    #[serde(default)]
    consumes: Patterns,
    ceiling: Option<toml::Value>,
    max_requests: Option<usize>,
}

impl Entry {
    /// Whether there is a way in other than a JWT.
    fn has_token_or_certificate(&self) -> bool {
        self.token.is_some() || !self.token_sha256.is_empty() || self.certificate.is_some()
    }

    fn token_hashes(&self) -> Result<Vec<TokenHash>> {
        let is_long_enough = self.token.as_ref().is_none_or(|token| token.len() >= SHORTEST_TOKEN);
        ensure!(is_long_enough, "a token has at least {SHORTEST_TOKEN} characters");
        let mut hashes = Vec::new();
        for digits in &self.token_sha256 {
            hashes.push(TokenHash::from_hex(digits).ok().context("each of token_sha256 is 64 hex digits")?);
        }
        hashes.extend(self.token.as_deref().map(hash));
        Ok(hashes)
    }

    fn ceiling(&self, zone: &TimeZone) -> Result<Option<Instant>> {
        let Some(value) = &self.ceiling else { return Ok(None) };
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Ok(Some(Instant::parse(&text, zone).context("ceiling")?))
    }

    fn into_principal(self, zone: &TimeZone) -> Result<Principal> {
        let mut rows = BTreeMap::new();
        let mut claim_by_column = BTreeMap::new();
        for (column, given) in &self.rows {
            if let Some(values) = scope_values(given) {
                rows.insert(column.clone(), values);
            } else if let Some(claim) = given["claim"].as_str()
                && !self.has_token_or_certificate()
            {
                claim_by_column.insert(column.clone(), claim.to_owned());
            } else {
                bail!("rows.{column} is a value or a list, or {{ claim = NAME }} where claims are the only way in");
            }
        }
        let ceiling = self.ceiling(zone)?;
        let Self { name, rights, tables, unscoped, masked, consumes, certificate, claims, max_requests, .. } = self;
        let access = Access { principal: name, rights, tables, rows, unscoped, masked, consumes, ceiling };
        let principal = Principal { access, claim_by_column, certificate, claims, max_requests };
        principal.check()?;
        Ok(principal)
    }
}

/// The values that a row scope allows for a column: one, or a list. None may be null, as that would open the rows
/// that belong to nobody.
fn scope_values(given: &Value) -> Option<Vec<Literal>> {
    let values = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
    values.iter().map(scope_value).collect()
}

fn scope_value(value: &Value) -> Option<Literal> {
    match value {
        Value::String(text) => Some(Literal::Text(text.clone())),
        Value::Number(_) | Value::Bool(_) => Some(Literal::Text(value.to_string())),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

pub struct Principal {
    /// What the principal may do. Its row scope lacks the columns that come from claims.
    pub access: Access,
    /// The columns of the row scope whose values come from a JWT, each with the name of its claim.
    claim_by_column: BTreeMap<String, String>,
    /// A name that a client certificate must have to be this principal.
    certificate: Option<String>,
    /// The claims that a JWT must have to be this principal.
    claims: Option<BTreeMap<String, Value>>,
    pub max_requests: Option<usize>,
}

impl Principal {
    /// Refuses settings that would not do what they seem to.
    fn check(&self) -> Result<()> {
        let access = &self.access;
        let table_patterns = access.tables.iter().chain([&access.unscoped, &access.consumes]);
        for pattern in table_patterns.flat_map(|patterns| &patterns.0) {
            ensure!(pattern.contains('.') || pattern == "*", "{pattern:?} names no database; write it as db.name");
        }
        let is_confined = access.is_filtered() || !self.claim_by_column.is_empty() || access.ceiling.is_some();
        if is_confined && access.has(Right::Ingest) {
            bail!("with rows, masked or a ceiling, its only right can be read");
        }
        if access.tables.is_some() && access.has(Right::Admin) {
            bail!("an admin has every table; remove tables");
        }
        Ok(())
    }

    /// The access of a JWT with these claims, or `None` if it lacks one that the row scope needs.
    pub fn access_by(&self, claims: &Value) -> Option<Access> {
        let mut access = self.access.clone();
        for (column, claim) in &self.claim_by_column {
            access.rows.insert(column.clone(), scope_values(claim_named(claims, claim)?)?);
        }
        Some(access)
    }

    /// Whether each of the principal's claims is equal to the JWT's, or is in the JWT's list.
    fn matches_claims(&self, given: &Value) -> bool {
        self.claims.as_ref().is_some_and(|claims| has_claims(given, claims.iter()))
    }
}

/// The claim of this very name, or else the nested one to which its dots lead.
fn claim_named<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |outer, part| outer.get(part)))
}

fn has_claims<'a>(given: &Value, mut wanted: impl Iterator<Item = (&'a String, &'a Value)>) -> bool {
    wanted.all(|(name, wanted)| match (claim_named(given, name), wanted) {
        (None, _) => false,
        (Some(inner @ Value::Object(_)), Value::Object(nested)) if !nested.is_empty() => {
            has_claims(inner, nested.iter())
        }
        (Some(own), _) => own == wanted || own.as_array().is_some_and(|list| list.contains(wanted)),
    })
}

pub struct Principals {
    pub oidc: Option<Issuer>,
    pub all: Vec<Principal>,
    /// Indexes into `all`. The keys are hashes, so that the time that a search takes tells nothing of a token.
    index_by_token: HashMap<TokenHash, usize>,
}

impl Principals {
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Self> {
        let file = File::parse(text)?;
        if let Some(issuer) = &file.oidc {
            issuer.check()?;
        }
        let mut principals = Self { oidc: file.oidc, all: Vec::new(), index_by_token: HashMap::new() };
        let mut names = HashSet::new();
        for entry in file.principals {
            let context = format!("principal {:?}", entry.name);
            if !names.insert(entry.name.clone()) {
                return Err(anyhow!("two have that name").context(context));
            }
            principals.add(entry, zone).context(context)?;
        }
        Ok(principals)
    }

    fn add(&mut self, entry: Entry, zone: &TimeZone) -> Result<()> {
        let index = self.all.len();
        for hash in entry.token_hashes()? {
            let owner = *self.index_by_token.entry(hash).or_insert(index);
            ensure!(owner == index, "another has its token");
        }
        let has_way_in = entry.has_token_or_certificate() || entry.claims.is_some();
        ensure!(has_way_in, "give it token, token_sha256, certificate or claims");
        ensure!(self.oidc.is_some() || entry.claims.is_none(), "claims need an [oidc] section");
        self.all.push(entry.into_principal(zone)?);
        Ok(())
    }

    pub fn by_token(&self, token: &str) -> Option<&Principal> {
        self.index_by_token.get(&hash(token)).map(|index| &self.all[*index])
    }

    /// The first principal whose certificate name is one of `names`.
    pub fn by_certificate(&self, names: &[String]) -> Option<&Principal> {
        self.all.iter().find(|principal| principal.certificate.as_ref().is_some_and(|name| names.contains(name)))
    }

    /// The first principal whose claims a JWT has.
    pub fn by_claims(&self, given: &Value) -> Option<&Principal> {
        self.all.iter().find(|principal| principal.matches_claims(given))
    }
}
