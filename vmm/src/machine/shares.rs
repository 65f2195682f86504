//! Which shares the guests that a thread starts or enters may have.

use std::cell::RefCell;

use super::{Config, Share};
use crate::{Error, Result};

type Test = Box<dyn Fn(&Share) -> bool>;

thread_local! {
    static TEST: RefCell<Option<Test>> = const { RefCell::new(None) };
}

/// Runs `work`, which fails with [`Error::Share`] at a guest that has a share for which `may` does not hold.
pub fn only_with_shares<T>(may: impl Fn(&Share) -> bool + 'static, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Test>);
    impl Drop for Restore {
        fn drop(&mut self) {
            TEST.set(self.0.take());
        }
    }
    let _restore = Restore(TEST.replace(Some(Box::new(may))));
    work()
}

pub(super) fn check(config: &Config) -> Result<()> {
    let beyond = TEST.with_borrow(|may| {
        config.shares.iter().find(|share| may.as_ref().is_some_and(|may| !may(share)))
    });
    beyond.map_or(Ok(()), |share| Err(Error::Share(share.directory.clone())))
}
