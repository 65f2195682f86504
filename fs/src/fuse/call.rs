//! One request, from its arrival to its answer.
//!
//! Its work is first tried on the worker, without waiting for a bucket. If it would have to, it has
//! changed nothing, and is done again once the request is [parked](super::Parked).

use fuser::{INodeNo, Request};
use ramet_store::metrics::Timer;
use ramet_store::waiting::{fetching_nodes_first, without_waiting};

use super::adapter::Adapter;
use super::turns::Turn;
use crate::{Error, Result};

pub(super) struct Call<'a> {
    pub adapter: &'a Adapter,
    pub request: &'a Request,
    pub node: INodeNo,
    /// And not only one that asks its process to end.
    pub heeds_any_signal: bool,
    pub turn: Option<Turn<'a>>,
    pub timer: Timer,
}

impl Call<'_> {
    /// Gives `answer` the outcome of `work`. That gets the names and data of the request as `bytes`,
    /// which are copied only for a request that is parked.
    pub fn serve<const N: usize, R: Send + 'static, T>(
        self,
        reply: R,
        bytes: [&[u8]; N],
        mut work: impl FnMut(&Adapter, [&[u8]; N]) -> Result<T> + Send + 'static,
        answer: impl FnOnce(R, Result<T>) + Send + 'static,
    ) {
        self.fill(reply, bytes, move |adapter, _, bytes| work(adapter, bytes), answer);
    }

    /// As [`Self::serve`], for work that adds to the reply.
    pub fn fill<const N: usize, R: Send + 'static, T>(
        self,
        mut reply: R,
        bytes: [&[u8]; N],
        mut work: impl FnMut(&Adapter, &mut R, [&[u8]; N]) -> Result<T> + Send + 'static,
        answer: impl FnOnce(R, Result<T>) + Send + 'static,
    ) {
        let Self { adapter, request, node, heeds_any_signal, turn, timer } = self;
        match without_waiting(|| work(adapter, &mut reply, bytes)) {
            Err(error) if error.would_wait() => {
                let (own, bytes) = (adapter.clone(), bytes.map(<[u8]>::to_vec));
                adapter.parked.park(request, node, heeds_any_signal, move || {
                    let attempt = || work(&own, &mut reply, bytes.each_ref().map(Vec::as_slice));
                    let outcome = fetching_nodes_first(attempt, Error::would_wait);
                    answer(reply, outcome);
                    drop(timer);
                });
            }
            outcome => {
                answer(reply, outcome);
                drop(timer);
            }
        }
        drop(turn);
    }
}
