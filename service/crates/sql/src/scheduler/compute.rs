//! Where tasks run, and with how much memory. They have threads of their own, half as many as there are cores, so
//! that no read waits for a task to yield.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use snapflight_core::{Error, Result};
use snapflight_engine::{Task as Spawned, Threads};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::memory_quota::MemoryQuota;
use crate::api::Sql;
use crate::catalog::warehouse::{MEMORY_PARTS, StoredWarehouse};
use crate::query::state::SharedState;
use crate::statements::environment::Warehouse;

/// A sort keeps an eighth of its quota for spilling, and at most this much.
const MAX_SPILL_RESERVATION_BYTES: usize = 10 << 20;

/// Slots of equal memory.
struct Slots {
    free: Arc<Semaphore>,
    bytes_per_slot: usize,
    pool: Arc<dyn MemoryPool>,
}

impl Slots {
    fn new(count: usize, total_bytes: usize, pool: Arc<dyn MemoryPool>) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), bytes_per_slot: total_bytes / count.max(1), pool }
    }

    fn of_warehouse(warehouse: &Warehouse) -> Self {
        let bytes = warehouse.memory as usize;
        Self::new(warehouse.slots as usize, bytes, Arc::new(GreedyMemoryPool::new(bytes)))
    }
}

/// The right to run, until it is dropped.
pub struct Grant {
    /// The state to run queries in, which holds them to the quota.
    pub state: SessionState,
    pub quota: Arc<MemoryQuota>,
    /// Whether more memory could be granted.
    pub may_grow: bool,
    _slots: OwnedSemaphorePermit,
    _turn: Option<OwnedSemaphorePermit>,
}

/// How many runs a warehouse that SQL has created lets go on at once.
struct Turns {
    limit: usize,
    free: Arc<Semaphore>,
}

pub struct Compute {
    threads: Threads,
    base_state: SharedState,
    /// The slots of each warehouse of the config, by its name in lower case.
    warehouses: HashMap<String, Slots>,
    turns: Mutex<HashMap<String, Turns>>,
    /// These have half of the memory for SQL, so that queries always have the other.
    shared: Slots,
}

impl Compute {
    pub fn new(sql: &Sql) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let warehouses = sql.environment().warehouses.iter();
        Ok(Self {
            threads: Threads::for_bulk_work("task", cores.div_ceil(2))?,
            base_state: sql.state().clone(),
            warehouses: warehouses
                .map(|warehouse| (warehouse.name.to_lowercase(), Slots::of_warehouse(warehouse)))
                .collect(),
            turns: Mutex::default(),
            shared: Slots::new(
                MEMORY_PARTS,
                sql.memory_bytes() / 2,
                Arc::clone(&sql.state().get().runtime_env().memory_pool),
            ),
        })
    }

    /// Waits for one slot of a warehouse of the config, if that has one of this name in lower case.
    pub async fn grant_in_configured_warehouse(&self, name: &str) -> Result<Option<Grant>> {
        let Some(slots) = self.warehouses.get(name) else { return Ok(None) };
        self.grant(slots, 1).await.map(Some)
    }

    /// Waits for a turn in a warehouse that SQL has created, and then for shared slots of at least its size.
    pub async fn grant_in_stored_warehouse(&self, warehouse: &StoredWarehouse, expected_bytes: u64) -> Result<Grant> {
        let turn = self.turns_of(warehouse)?.acquire_owned().await.map_err(Error::internal)?;
        let grant = self.grant_shared(expected_bytes, warehouse.memory_parts()?..=MEMORY_PARTS).await?;
        Ok(Grant { _turn: Some(turn), ..grant })
    }

    /// The runs that began under an earlier limit do not count against a new one.
    fn turns_of(&self, warehouse: &StoredWarehouse) -> Result<Arc<Semaphore>> {
        let limit = warehouse.concurrency()?;
        let new = || Turns { limit, free: Arc::new(Semaphore::new(limit)) };
        let mut all = self.turns.lock();
        let turns = all.entry(warehouse.name.to_lowercase()).or_insert_with(new);
        if turns.limit != limit {
            *turns = new();
        }
        Ok(Arc::clone(&turns.free))
    }

    /// Waits for shared slots with twice the memory that is expected, as far as their number is `allowed`.
    pub async fn grant_shared(&self, expected_bytes: u64, allowed: RangeInclusive<usize>) -> Result<Grant> {
        let wanted_bytes = expected_bytes.saturating_mul(2) as usize;
        let count = wanted_bytes.div_ceil(self.shared.bytes_per_slot).clamp(*allowed.start(), *allowed.end());
        Ok(Grant { may_grow: count < *allowed.end(), ..self.grant(&self.shared, count).await? })
    }

    async fn grant(&self, slots: &Slots, count: usize) -> Result<Grant> {
        let permit = Arc::clone(&slots.free).acquire_many_owned(count as u32).await.map_err(Error::internal)?;
        let quota = Arc::new(MemoryQuota::new(Arc::clone(&slots.pool), slots.bytes_per_slot * count));
        Ok(Grant { state: self.state_under(&quota)?, quota, may_grow: false, _slots: permit, _turn: None })
    }

    /// A state whose queries run on one thread, within a quota.
    fn state_under(&self, quota: &Arc<MemoryQuota>) -> Result<SessionState> {
        let runtime = RuntimeEnvBuilder::from_runtime_env(self.base_state.get().runtime_env())
            .with_memory_pool(Arc::clone(quota) as Arc<dyn MemoryPool>)
            .build_arc()
            .map_err(Error::internal)?;
        let spill_reservation = (quota.limit_bytes() / 8).min(MAX_SPILL_RESERVATION_BYTES);
        let config = self.base_state.get().config().clone();
        let config = config.with_target_partitions(1).with_sort_spill_reservation_bytes(spill_reservation);
        let builder = SessionStateBuilder::new_from_existing(self.base_state.get().clone());
        Ok(builder.with_config(config).with_runtime_env(runtime).build())
    }

    /// Runs work on the tasks' threads. It stops when its handle is dropped.
    pub fn spawn<T: Send + 'static>(&self, work: BoxFuture<'static, Result<T>>) -> Spawned<T> {
        self.threads.spawn(work)
    }
}
