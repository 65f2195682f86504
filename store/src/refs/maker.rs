//! Who makes a ref. One operation may make several, deep inside, so the name goes with the thread.

use std::cell::RefCell;

thread_local! {
    static MAKER: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `work`, and marks each ref that it makes on this thread with `maker`.
pub fn made_by<T>(maker: String, work: impl FnOnce() -> T) -> T {
    struct Restore(String);
    impl Drop for Restore {
        fn drop(&mut self) {
            MAKER.set(std::mem::take(&mut self.0));
        }
    }
    let _restore = Restore(MAKER.replace(maker));
    work()
}

pub(super) fn current() -> String {
    MAKER.with_borrow(String::clone)
}
