//! Reads the documents of the managed log.

use std::ops::Bound;

use serde::Serialize;
use serde::de::DeserializeOwned;
use snapflight_core::Result;

use crate::log::State;
use crate::log::format::{RawDocument, damaged_state};
use crate::read::Session;

/// A kind of document. Its JSON is part of the state's format.
pub trait Document: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

impl State {
    pub(super) fn raw_object(&self, kind: &str, name: &str) -> Option<&RawDocument> {
        self.objects.get(kind)?.get(name)
    }

    pub(super) fn object<T: Document>(&self, name: &str) -> Result<Option<T>> {
        self.raw_object(T::KIND, name).map(|object| decode(name, object)).transpose()
    }

    fn under<'a, T: Document>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a RawDocument)> {
        let later =
            self.objects.get(T::KIND).map(|all| all.range::<str, _>((Bound::Included(prefix), Bound::Unbounded)));
        later
            .into_iter()
            .flatten()
            .map(|(name, object)| (&**name, object))
            .take_while(move |(name, _)| name.starts_with(prefix))
    }

    pub(crate) fn objects<T: Document>(&self, prefix: &str) -> Result<Vec<T>> {
        self.under::<T>(prefix).map(|(name, object)| decode(name, object)).collect()
    }
}

pub(super) fn decode<T: Document>(name: &str, object: &RawDocument) -> Result<T> {
    serde_json::from_str(object.get()).map_err(|error| damaged_state(&format!("{} {name:?}", T::KIND), error))
}

impl Session {
    pub fn object<T: Document>(&self, name: &str) -> Result<Option<T>> {
        self.managed().state.object(name)
    }

    /// Those whose names start with `prefix`, in the order of their names.
    pub fn objects<T: Document>(&self, prefix: &str) -> Result<Vec<T>> {
        self.managed().state.objects(prefix)
    }

    /// Whether no document of a kind has changed between two sessions. It may be falsely false.
    pub fn has_same<T: Document>(&self, other: &Self) -> bool {
        let [own, other] =
            [self, other].map(|session| session.managed().state.objects.get(T::KIND).map(std::sync::Arc::as_ptr));
        own == other
    }

    pub fn object_names<'a, T: Document>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.managed().state.under::<T>(prefix).map(|(name, _)| name)
    }
}
