//! The product's threads, as coroutines on the one real thread.
//!
//! A thread is a future that has a stack of its own. Polling it runs the thread until it blocks,
//! and it blocks by polling some other future with the same waker. Dropping it, as killing its
//! process does, unwinds that stack.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, Waker};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

/// Enough for unoptimised code. Only the pages that are touched take memory.
const STACK_BYTES: usize = 2 << 20;

/// The way back from a thread to the task that polled it, and that task's waker.
type Caller = (NonNull<Yielder<Waker, ()>>, Waker);

thread_local! {
    /// `None` while a task runs, and not a thread.
    static CALLER: Cell<Option<Caller>> = const { Cell::new(None) };
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = RefCell::default();
}

pub(super) struct Thread<'a> {
    coroutine: Option<Coroutine<Waker, (), ()>>,
    _borrows: std::marker::PhantomData<&'a ()>,
}

// SAFETY: every runtime of the simulation is polled and dropped on the main thread, so a thread
// never really moves.
unsafe impl Send for Thread<'_> {}

impl<'a> Thread<'a> {
    pub(super) fn new(work: Box<dyn FnOnce() + 'a>) -> Thread<'a> {
        let stack = SPARE_STACKS.with_borrow_mut(Vec::pop);
        let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("memory"));
        let body = |yielder: &Yielder<Waker, ()>, waker| {
            CALLER.set(Some((yielder.into(), waker)));
            work();
        };
        // SAFETY: `work` runs only while this is polled or dropped, and the lifetime of this type
        // keeps both within `'a`. If this is leaked, `work` never runs again.
        let coroutine = unsafe { Coroutine::with_stack_unchecked(stack, body) };
        Thread { coroutine: Some(coroutine), _borrows: std::marker::PhantomData }
    }
}

impl Future for Thread<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let coroutine = self.coroutine.as_mut().expect("only `drop` takes it");
        let outer = CALLER.take();
        let result = coroutine.resume(context.waker().clone());
        CALLER.set(outer);
        match result {
            CoroutineResult::Yield(()) => Poll::Pending,
            CoroutineResult::Return(()) => Poll::Ready(()),
        }
    }
}

impl Drop for Thread<'_> {
    fn drop(&mut self) {
        let mut coroutine = self.coroutine.take().expect("only `drop` takes it");
        let outer = CALLER.take();
        coroutine.force_unwind();
        CALLER.set(outer);
        SPARE_STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
    }
}

/// Whether a thread is running, which may block, and not a task.
pub(super) fn may_block() -> bool {
    let caller = CALLER.take();
    let is_thread = caller.is_some();
    CALLER.set(caller);
    is_thread
}

/// Suspends the running thread until `future` ends.
pub(super) fn block_on(mut future: Pin<&mut dyn Future<Output = ()>>) {
    let Some((yielder, mut waker)) = CALLER.take() else {
        let poll = future.poll(&mut Context::from_waker(Waker::noop()));
        return assert!(poll.is_ready(), "a task waits for a thread, which may wait for a disk");
    };
    while future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        // SAFETY: `CALLER` is set only while its thread runs, and the yielder lives as long as that
        // thread's body, which has called this function.
        waker = unsafe { yielder.as_ref() }.suspend(());
    }
    CALLER.set(Some((yielder, waker)));
}
