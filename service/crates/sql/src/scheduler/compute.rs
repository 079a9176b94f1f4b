//! Where tasks run, and with how much memory. They have threads of their own, half as many as there are cores, so
//! that no read waits for a task to yield.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use futures::future::BoxFuture;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::{Task as Spawned, Threads};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::memory_quota::MemoryQuota;
use crate::api::Sql;
use crate::query::state::SharedState;
use crate::statements::environment::Warehouse;

/// Tasks with no warehouse together have this many slots, and each gets at least one.
const SHARED_SLOTS: usize = 8;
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
}

pub struct Compute {
    threads: Threads,
    base_state: SharedState,
    /// The slots of each warehouse, by its name in lower case.
    warehouses: HashMap<String, Slots>,
    /// These have half of the memory for SQL, so that queries always have the other.
    shared: Slots,
}

impl Compute {
    pub fn new(sql: &Sql) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let warehouses = sql.environment().warehouses.iter();
        Ok(Self {
            threads: Threads::new("task", cores.div_ceil(2))?,
            base_state: sql.state().clone(),
            warehouses: warehouses
                .map(|warehouse| (warehouse.name.to_lowercase(), Slots::of_warehouse(warehouse)))
                .collect(),
            shared: Slots::new(
                SHARED_SLOTS,
                sql.memory_bytes() / 2,
                Arc::clone(&sql.state().get().runtime_env().memory_pool),
            ),
        })
    }

    /// Waits for one slot of a warehouse, whose name is in lower case.
    pub async fn grant_in_warehouse(&self, name: &str) -> Result<Grant> {
        let Some(slots) = self.warehouses.get(name) else {
            return Err(ErrorKind::NotFound.error(format!("warehouse {name:?} is no longer in the server's config")));
        };
        self.grant(slots, 1).await
    }

    /// Waits for shared slots with twice the memory that is expected, or for all of them if they have less.
    pub async fn grant_shared(&self, expected_bytes: u64) -> Result<Grant> {
        let wanted_bytes = expected_bytes.saturating_mul(2) as usize;
        let count = wanted_bytes.div_ceil(self.shared.bytes_per_slot).clamp(1, SHARED_SLOTS);
        Ok(Grant { may_grow: count < SHARED_SLOTS, ..self.grant(&self.shared, count).await? })
    }

    async fn grant(&self, slots: &Slots, count: usize) -> Result<Grant> {
        let permit = Arc::clone(&slots.free).acquire_many_owned(count as u32).await.map_err(Error::internal)?;
        let quota = Arc::new(MemoryQuota::new(Arc::clone(&slots.pool), slots.bytes_per_slot * count));
        Ok(Grant { state: self.state_under(&quota)?, quota, may_grow: false, _slots: permit })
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
