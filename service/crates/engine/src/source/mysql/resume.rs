//! Opens the binlog where a source's log stands, on the same server or on one that has taken over.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::TryStreamExt;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Row, Sid};
use mysql_common::binlog::consts::EventType;
use mysql_common::binlog::events::Event;
use snapflight_core::{Error, ErrorKind, Result};

use super::connection::mysql_failure;
use super::cursor::{Cursor, Place};
use super::doctor::require_usable_binlog;
use super::followed_tables::FollowedTables;
use super::recorder::Recorder;
use super::server::{LONGEST_SILENCE, Listing, Server, field, silence};
use crate::log::State;
use crate::settings::MysqlSettings;

/// MySQL's code for a request that its binlog cannot serve.
const NOT_IN_BINLOG: u16 = 1236;
/// A quiet server sends a heartbeat each second. Its variable has had two names, and counts nanoseconds.
const HEARTBEATS: &str = "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000";

pub struct Resumed {
    pub recorder: Recorder,
    pub stream: BinlogStream,
    /// The events that have been taken from the stream already.
    pub first_events: VecDeque<Event>,
    pub listing: Listing,
}

struct OpenedBinlog {
    stream: BinlogStream,
    first_events: VecDeque<Event>,
    file_begun: u32,
}

/// Where the log's place is gone from the server, or the log is new, this begins at the binlog's end.
pub async fn resume(server: &mut Server, settings: &MysqlSettings, state: &State) -> Result<Resumed> {
    require_usable_binlog(server).await?;
    let stored = Cursor::stored_in(state)?;
    let stored_time = stored.as_ref().map(|cursor| cursor.time);
    let mut cursor = stored.unwrap_or_default();
    let continued = if stored_time.is_some() { open_at_cursor(server, &mut cursor).await? } else { None };
    let begins_anew = continued.is_none();
    let opened = match continued {
        Some(opened) => opened,
        None => open_at_end(server, &mut cursor).await?,
    };
    let has_new_selection = cursor.selection != settings.selection();
    let tables = FollowedTables::stored_in(state, cursor.time)?;
    let mut recorder = Recorder::new(settings.clone(), Arc::clone(&server.facts), cursor, tables);
    let listing = server.listing().await?;
    let mut reads = recorder.reads();
    reads.apply_selection();
    if begins_anew {
        if stored_time.is_some() {
            tracing::warn!(
                "{} no longer has the binlog from where it was left; reading its tables again",
                settings.address
            );
        }
        reads.begin_anew(stored_time);
    }
    if begins_anew || has_new_selection {
        reads.add_listed(&listing, begins_anew);
    }
    Ok(Resumed { recorder, stream: opened.stream, first_events: opened.first_events, listing })
}

/// `None` if the server does not have all that follows the cursor.
async fn open_at_cursor(server: &mut Server, cursor: &mut Cursor) -> Result<Option<OpenedBinlog>> {
    if cursor.server == server.facts.uuid && !cursor.file_name.is_empty() {
        let oldest_file: String = field(&server.one::<Row>("SHOW BINARY LOGS").await?, "Log_name")?;
        let is_purged = cursor.place().file < Place::new(&oldest_file, 0).file;
        if !is_purged {
            let opened =
                open(server, request().with_filename(cursor.file_name.as_bytes()).with_pos(cursor.offset)).await?;
            // After a reset or a restore, the name is that of another file.
            return Ok(opened.filter(|opened| cursor.file_begun.is_none_or(|begun| begun == opened.file_begun)));
        }
    }
    if !has_transactions_of(server, cursor).await? {
        return Ok(None);
    }
    let parts = cursor.gtids.parts().map(|part| part.parse::<Sid<'_>>().map_err(Error::internal));
    let Some(opened) = open(server, request().with_gtid().with_gtid_set(parts.collect::<Result<Vec<_>>>()?)).await?
    else {
        return Ok(None);
    };
    cursor.server.clone_from(&server.facts.uuid);
    cursor.file_name.clear();
    Ok(Some(opened))
}

/// Whether the server has run every transaction that the log has. A replica may yet do so, and is waited for.
async fn has_transactions_of(server: &mut Server, cursor: &Cursor) -> Result<bool> {
    if cursor.gtids.is_empty() || server.one::<String>("SELECT @@gtid_mode").await? != "ON" {
        return Ok(false);
    }
    let gtids = hex::encode(cursor.gtids.to_string());
    if server.one(&format!("SELECT GTID_SUBSET(_ascii X'{gtids}', @@gtid_executed)")).await? {
        return Ok(true);
    }
    if server.probe().await?.time.is_none() {
        return Err(ErrorKind::Unavailable.error("the server is a replica that is behind the one that was followed"));
    }
    Ok(false)
}

async fn open_at_end(server: &mut Server, cursor: &mut Cursor) -> Result<OpenedBinlog> {
    let end = server.probe().await?;
    cursor.enter_file(&end.file_name, end.place.offset);
    // No transaction ahead of the end is later than a time that is taken after it.
    cursor.time = server.now().await?.max(cursor.time);
    cursor.server.clone_from(&server.facts.uuid);
    cursor.gtids = end.gtids;
    cursor.prepared.clear();
    let opened = open(server, request().with_filename(end.file_name.as_bytes()).with_pos(end.place.offset)).await?;
    let opened = opened.ok_or_else(|| ErrorKind::Unavailable.error("the binlog was reset as it was opened"))?;
    cursor.file_begun = Some(opened.file_begun);
    Ok(opened)
}

/// MySQL ends a stream when another is opened under the same server id, so each has a random one.
fn request<'a>() -> BinlogStreamRequest<'a> {
    const HIGH_BIT: u32 = 1 << 31;
    BinlogStreamRequest::new(uuid::Uuid::new_v4().as_fields().0 | HIGH_BIT)
}

/// Reads up to the first file's description. `None` if the binlog does not have what is asked for.
async fn open(server: &Server, request: BinlogStreamRequest<'_>) -> Result<Option<OpenedBinlog>> {
    let mut connection = Server::connect_again(Arc::clone(&server.facts)).await?.connection;
    connection.query_drop(HEARTBEATS).await.map_err(mysql_failure)?;
    let opened = connection.get_binlog_stream(request).await;
    let mut stream = opened.map_err(|error| mysql_failure(error).within("cannot read the binlog"))?;
    let mut first_events = VecDeque::new();
    loop {
        let event = match tokio::time::timeout(LONGEST_SILENCE, stream.try_next()).await.map_err(|_| silence())? {
            Err(mysql_async::Error::Server(refusal)) if refusal.code == NOT_IN_BINLOG => return Ok(None),
            outcome => outcome.map_err(mysql_failure)?.ok_or_else(silence)?,
        };
        let header = event.header();
        first_events.push_back(event);
        if header.event_type_raw() == EventType::FORMAT_DESCRIPTION_EVENT as u8 {
            return Ok(Some(OpenedBinlog { stream, first_events, file_begun: header.timestamp() }));
        }
    }
}
