//! Consumes two streams through SQL while events arrive, and checks that each change is taken exactly once.
//!
//! The standard stream keeps a replica, which must equal the model's table. The append-only one must give each insert.

use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::json;

use super::compare::{apply_changes, assert_same_rows, complete_reply, count_differences, project};
use super::delivery::Pipeline;
use crate::harness::{Reply, Server};
use crate::model::{Change, Database, NAMES, Record};
use crate::seeds::Tally;

const STANDARD: &str = "standard";
const APPEND_ONLY: &str = "append_only";
/// The streams' names, which the tally also uses.
pub const KINDS: &[&str] = &[STANDARD, APPEND_ONLY];

/// The streams of one database, from before they are created.
pub struct Streams<'a> {
    database: &'a Database,
    consumer: Option<Consumer<'a>>,
}

impl<'a> Streams<'a> {
    pub fn new(database: &'a Database) -> Self {
        Self { database, consumer: None }
    }

    /// Creates the streams as soon as that can be done, and from then on consumes them now and then.
    pub async fn step(&mut self, pipeline: &Pipeline<'_>, random: &mut StdRng, tally: &mut Tally) {
        if self.consumer.is_none() {
            self.consumer = Consumer::start(self.database, pipeline, random).await;
        } else if random.random_bool(0.7) {
            self.consume(pipeline, tally).await;
        }
    }

    pub async fn consume(&mut self, pipeline: &Pipeline<'_>, tally: &mut Tally) {
        if let Some(consumer) = &mut self.consumer {
            consumer.consume_standard(pipeline, tally).await;
            consumer.consume_append_only(pipeline, tally).await;
        }
    }
}

struct Consumer<'a> {
    database: &'a Database,
    /// The name of the table that the streams are on.
    table: &'static str,
    /// How many entries had arrived when the streams were created.
    created_after: usize,
    /// The rows that the standard stream's changes add up to.
    replica: Vec<Record>,
    /// The replica's columns have the names that they had before the entry with this index.
    named_before: usize,
    /// The columns that are taken from the append-only stream. No statement drops or renames them.
    lasting_columns: Vec<String>,
    inserts: Vec<Record>,
    /// How many tables have been created to take a stream's rows.
    tables_created: usize,
}

impl<'a> Consumer<'a> {
    /// Returns `None` while the model cannot tell where a new stream would stand.
    async fn start(database: &'a Database, pipeline: &Pipeline<'_>, random: &mut StdRng) -> Option<Self> {
        if !pipeline.keeps_statements_in_order() {
            return None;
        }
        let delivered = pipeline.delivered_prefix()?;
        let last = database.entries[..delivered].last().filter(|last| last.change.is_row_change())?;
        let (name, table) = NAMES.iter().find_map(|name| last.tables.get_key_value(name))?;
        let server = pipeline.server();
        // Nothing shows yet that the last transaction is whole, so its own instant would be flagged.
        let request = json!({"table": name, "at": last.effective_time.plus(-1).to_string()});
        complete_reply(server.read(&request).await, &request).ok()?;

        let script = format!(
            "create stream {STANDARD} on table {name}; create stream {APPEND_ONLY} on table {name} append_only = true"
        );
        server.execute(&json!({"sql": script})).await.unwrap();
        let mut consumer = Self {
            database,
            table: name,
            created_after: delivered,
            replica: table.records(),
            named_before: delivered,
            lasting_columns: [table.key_names(), vec!["shelf".to_owned()]].concat(),
            inserts: Vec::new(),
            tables_created: 0,
        };
        if random.random_bool(0.5) {
            consumer.start_from_initial_rows(server).await;
        }
        Some(consumer)
    }

    /// Replaces the standard stream with one that first gives the table's rows, and takes those.
    async fn start_from_initial_rows(&mut self, server: &Server) {
        let statement = format!("create or replace stream {STANDARD} on table {} show_initial_rows = true", self.table);
        server.execute(&json!({"sql": statement})).await.unwrap();
        let reply = self.take(server, STANDARD, "*").await.unwrap();
        let mut initial_rows = Vec::new();
        apply_changes(&mut initial_rows, &reply.rows, &statement);
        assert_same_rows(&initial_rows, &self.replica, &statement);
    }

    async fn consume_standard(&mut self, pipeline: &Pipeline<'_>, tally: &mut Tally) {
        let Some(reply) = self.take_counted(pipeline, STANDARD, "*", tally).await else { return };
        // A stream shows old rows in the table's present columns.
        self.follow_renames(pipeline.next_statement());
        let old: Vec<Record> = self.replica.iter().map(|row| project(row, &reply.columns)).collect();
        let context = format!("stream {STANDARD} on {}, in take {}", self.table, self.tables_created);
        self.replica.clone_from(&old);
        apply_changes(&mut self.replica, &reply.rows, &context);
        assert_eq!(reply.rows.len(), count_differences(&old, &self.replica), "{context}");

        let Some(delivered) = pipeline.delivered_prefix() else { return };
        let table = self.database.entries[delivered - 1].tables.get(self.table);
        let table = table.unwrap_or_else(|| panic!("{context}: it is answered although its table is gone"));
        assert_same_rows(&self.replica, &table.records(), &context);
    }

    /// Renames the replica's columns as the entries before `end` did. A column that was dropped keeps its name.
    fn follow_renames(&mut self, end: usize) {
        let entries = &self.database.entries[self.named_before..end];
        let later_name = |name: &String| {
            let mut later = name;
            for entry in entries.iter().filter(|entry| entry.table == self.table) {
                match &entry.change {
                    Change::RenameColumn { from, to } if from == later => later = to,
                    Change::DropColumn(dropped) if dropped == later => return name.clone(),
                    _ => {}
                }
            }
            later.clone()
        };
        for row in &mut self.replica {
            *row = row.iter().map(|(name, value)| (later_name(name), value.clone())).collect();
        }
        self.named_before = end;
    }

    async fn consume_append_only(&mut self, pipeline: &Pipeline<'_>, tally: &mut Tally) {
        let columns = self.lasting_columns.join(", ");
        let Some(reply) = self.take_counted(pipeline, APPEND_ONLY, &columns, tally).await else { return };
        self.inserts.extend(reply.rows);

        let Some(delivered) = pipeline.delivered_prefix() else { return };
        let mut expected = Vec::new();
        for entry in &self.database.entries[self.created_after..delivered] {
            if let Some(row) = entry.change.inserted_row()
                && entry.table == self.table
            {
                expected.push(project(&entry.tables[self.table].record(row), &self.lasting_columns));
            }
        }
        assert_same_rows(&self.inserts, &expected, &format!("stream {APPEND_ONLY} on {}", self.table));
    }

    /// Takes a stream's rows if they are complete. Only a discontinuity excuses a refusal.
    async fn take_counted(
        &mut self,
        pipeline: &Pipeline<'_>,
        stream: &str,
        columns: &str,
        tally: &mut Tally,
    ) -> Option<Reply> {
        tally.count(format!("{stream}: asked"));
        match self.take(pipeline.server(), stream, columns).await {
            Ok(reply) => {
                tally.count(format!("{stream}: compared"));
                Some(reply)
            }
            Err(reason) => {
                assert!(self.database.has_discontinuity(), "stream {stream} cannot be consumed: {reason}");
                None
            }
        }
    }

    /// Moves a stream's rows into a new table, and reads them from there. A refusal leaves the stream where it is.
    async fn take(&mut self, server: &Server, stream: &str, columns: &str) -> Result<Reply, String> {
        self.tables_created += 1;
        let target = format!("taken_{}", self.tables_created);
        let script = format!("create table {target} as select {columns} from {stream}; select * from {target}");
        let request = json!({"sql": script, "require_complete": true});
        complete_reply(server.execute(&request).await, &request)
    }
}
