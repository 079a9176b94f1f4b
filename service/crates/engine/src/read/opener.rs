//! Opens sessions: it settles the scope from a request, its headers and the server's settings, and fixes the logs.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use snapflight_core::instant::parse_zone;
use snapflight_core::position::Sequence;
use snapflight_core::{ErrorKind, Instant, Result};

use super::scope::Scope;
use super::session::Session;
use super::transaction::find_transaction;
use crate::catalog::{Catalog, Logs};
use crate::index::versions::VersionStore;
use crate::log::{Pin, Pins, Suggest};
use crate::request::{Headers, Moment, SessionOptions};
use crate::runtime::{Context, Resources};
use crate::settings::Settings;

pub(crate) struct SessionOpener {
    pub settings: Arc<Settings>,
    pub resources: Arc<Resources>,
    pub logs: Arc<Logs>,
    pub pins: Arc<Pins>,
    pub versions: Arc<VersionStore>,
}

impl SessionOpener {
    /// Opens a session with every right, for the server's own work.
    pub async fn open_unrestricted(&self) -> Result<Session> {
        self.open(&SessionOptions::default(), &Headers::default()).await
    }

    /// The caller of this method checks that the principal has the right to read or to push.
    pub async fn open(&self, options: &SessionOptions, headers: &Headers) -> Result<Session> {
        let context = Context { is_background: headers.is_background, ..Context::new(&self.resources) };
        let zone_name = options.time_zone.as_ref().or(headers.time_zone.as_ref());
        let zone = match zone_name {
            Some(name) => parse_zone(name)?,
            None => self.settings.time_zone.clone(),
        };
        let pin = self.pin(options, headers).await?;
        let own_ceiling = pin.as_ref().and_then(|pin| pin.ceiling).into_iter().chain(headers.access.ceiling).min();

        let versions = pin.as_ref().map(|pin| &pin.log_versions).or(options.log_versions.as_ref());
        let catalogs = match versions {
            Some(versions) => self.catalogs_at(&context, versions).await?,
            None => self.logs.latest_catalogs(),
        };
        let as_of = options.as_of.as_ref().or(headers.as_of.as_ref()).map(|text| Instant::parse(text, &zone));
        let scope = Scope {
            ceiling: own_ceiling.into_iter().chain(self.settings.ceiling).min().unwrap_or(Instant::MAX),
            frozen_before: None,
            has_own_ceiling: own_ceiling.is_some(),
            as_of: as_of.transpose().map_err(|error| error.within("as_of"))?,
            zone,
            zone_name: zone_name.cloned(),
            database: options.database.clone().or_else(|| headers.database.clone()),
            require_complete: pin.is_some() || headers.require_complete || options.require_complete,
            pin: pin.map(|pin| pin.name),
            access: Arc::clone(&headers.access),
            audit: headers.audit.clone(),
        };
        let (settings, logs) = (Arc::clone(&self.settings), Arc::clone(&self.logs));
        let mut session = Session::new(settings, logs, Arc::clone(&self.versions), context, catalogs, scope);
        // The connection's ceilings are read in the server's time zone, so that a caller cannot move them with its own.
        for ceiling in &headers.ceilings {
            session = under_ceiling(&session, ceiling, &self.settings.time_zone).await?;
        }
        if let Some(ceiling) = &options.ceiling {
            session = under_ceiling(&session, ceiling, &session.scope().zone).await?;
        }
        if options.statistics {
            // Statistics count the versions of rows that were passed over, later and hidden ones included.
            session.scope().check_no_ceiling("see statistics")?;
            session.scope().access.require_unfiltered("see statistics")?;
        }
        Ok(session)
    }

    async fn pin(&self, options: &SessionOptions, headers: &Headers) -> Result<Option<Pin>> {
        let name = match (&headers.pin, &options.pin) {
            (None, None) => return Ok(None),
            (Some(of_connection), Some(of_request)) if of_connection != of_request => {
                return Err(ErrorKind::Denied.error("the connection is under another pin; remove the request's"));
            }
            (Some(name), _) | (None, Some(name)) => name,
        };
        let suggest = if headers.access.is_restricted() { Suggest::Nothing } else { Suggest::NearestName };
        self.pins.get(name, suggest).await.map(Some)
    }

    /// A log that `versions` does not name is read as it was before its first commit.
    async fn catalogs_at(&self, context: &Context, versions: &BTreeMap<String, Sequence>) -> Result<Vec<Arc<Catalog>>> {
        let mut catalogs = Vec::new();
        for log in self.logs.all() {
            let version = versions.get(&log.source().settings.name).copied().unwrap_or_default();
            catalogs.push(log.at(context, version).await?);
        }
        Ok(catalogs)
    }
}

/// Narrows a session by one more ceiling: an instant, or the state before a transaction.
async fn under_ceiling(session: &Session, ceiling: &str, zone: &TimeZone) -> Result<Session> {
    let mut scope = session.scope().clone();
    match Moment::of(ceiling) {
        Moment::BeforeTransaction(id) => {
            let bounds = Box::pin(find_transaction(session, id)).await;
            scope.freeze_before(id, bounds.map_err(|error| error.within("ceiling"))?);
        }
        _ => scope.lower_ceiling(Instant::parse(ceiling, zone).map_err(|error| error.within("ceiling"))?),
    }
    Ok(session.with_scope(scope))
}
