//! An epoch that a panic interrupts.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tracing::span::Id;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::*;
use crate::{Hints, World};

struct PanicsOnExit;

impl<S: tracing::Subscriber> Layer<S> for PanicsOnExit {
    fn on_exit(&self, _: &Id, _: Context<'_, S>) {
        resume_unwind(Box::new(()));
    }
}

#[test]
fn a_subscriber_that_panics_cannot_leave_a_slice_in_an_open_epoch() -> Result<()> {
    let mut window = Window::<u8>::allocate(&*World::init()?, 1, &Hints::default())?;
    let subscriber = tracing_subscriber::registry().with(PanicsOnExit);
    let fence = || tracing::subscriber::with_default(subscriber, || window.fence(|_| Ok(())));
    assert!(catch_unwind(AssertUnwindSafe(fence)).is_err());
    assert_eq!(window.local().unwrap_err().kind(), ErrorKind::Mismatch);
    Ok(())
}
