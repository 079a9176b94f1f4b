//! The named JSON documents that a log holds beside its events.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use snapflight_core::{Error, Result};

use super::commit::RawDocument;
use super::state::State;
use super::versioned::damaged_state;

/// A kind of document. Its JSON is part of the state's format.
pub trait Document: Serialize + DeserializeOwned {
    /// The name under which documents of this kind are stored.
    const KIND: &'static str;
}

/// The documents of one version of a log.
#[derive(Clone, Copy)]
pub struct Documents<'a> {
    state: &'a State,
}

impl<'a> Documents<'a> {
    pub fn of(state: &'a State) -> Self {
        Self { state }
    }

    pub fn get<T: Document>(self, name: &str) -> Result<Option<T>> {
        self.raw(T::KIND, name).map(|document| decode_document(name, document)).transpose()
    }

    /// The documents whose names start with `prefix`, in the order of their names.
    pub fn list<T: Document>(self, prefix: &str) -> Result<Vec<T>> {
        with_prefix(self.state, T::KIND, prefix).map(|(name, document)| decode_document(name, document)).collect()
    }

    /// The names that start with `prefix`, in order.
    pub fn names<T: Document>(self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        with_prefix(self.state, T::KIND, prefix).map(|(name, _)| &**name)
    }

    /// A document's JSON, not decoded.
    pub fn raw(self, kind: &str, name: &str) -> Option<&'a RawDocument> {
        self.state.documents.get(kind)?.get(name)
    }

    /// Whether a document of this kind was ever committed. All of them may have been removed since.
    pub fn has_kind<T: Document>(self) -> bool {
        self.state.documents.contains_key(T::KIND)
    }

    /// Returns true only if both versions have the same documents of this kind. It compares no content, so it may
    /// return false although they do.
    pub fn is_same<T: Document>(self, other: Documents<'_>) -> bool {
        match (self.state.documents.get(T::KIND), other.state.documents.get(T::KIND)) {
            (Some(own), Some(others)) => own.ptr_eq(others),
            (own, others) => own.is_none() && others.is_none(),
        }
    }
}

/// The documents that one commit writes or removes.
#[derive(Default)]
pub struct DocumentChanges(pub BTreeMap<String, BTreeMap<Arc<str>, Option<RawDocument>>>);

impl DocumentChanges {
    /// `None` removes the document.
    pub fn set<T: Document>(&mut self, name: &str, document: Option<&T>) -> Result<()> {
        let encoded = document.map(serde_json::value::to_raw_value).transpose().map_err(Error::internal)?;
        self.0.entry(T::KIND.to_owned()).or_default().insert(name.into(), encoded.map(Arc::from));
        Ok(())
    }
}

/// Decodes a document. `name` serves only the error.
pub fn decode_document<T: Document>(name: &str, document: &RawDocument) -> Result<T> {
    serde_json::from_str(document.get()).map_err(|error| damaged_state(&format!("{} {name:?}", T::KIND), error))
}

fn with_prefix<'a>(
    state: &'a State,
    kind: &'static str,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a Arc<str>, &'a RawDocument)> {
    let from_prefix = (Bound::Included(prefix), Bound::Unbounded);
    let of_kind = state.documents.get(kind).into_iter();
    of_kind
        .flat_map(move |documents| documents.range::<_, str>(from_prefix))
        .take_while(move |(name, _)| name.starts_with(prefix))
}
