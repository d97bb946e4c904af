use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Asks a long-running loop to finish. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// The flag itself, for a signal handler to set.
    pub fn flag(&self) -> Arc<AtomicBool> {
        self.0.clone()
    }

    /// Returns soon after a request.
    pub fn wait(&self) {
        while !self.is_requested() {
            self.sleep(Duration::from_secs(3600));
        }
    }

    /// Sleeps, but returns soon after a request.
    pub fn sleep(&self, duration: Duration) {
        let end = Instant::now() + duration;
        // A signal handler can only set a flag, so there is nothing to block on.
        while let Some(left) = end.checked_duration_since(Instant::now())
            && !self.is_requested()
        {
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
    }
}

/// Work on a thread of its own. Dropping this asks the work to stop, and waits for it.
pub struct BackgroundThread {
    stop: Stop,
    thread: Option<JoinHandle<()>>,
}

impl BackgroundThread {
    pub fn spawn(work: impl FnOnce(&Stop) + Send + 'static) -> BackgroundThread {
        let stop = Stop::default();
        let thread = std::thread::spawn({
            let stop = stop.clone();
            move || work(&stop)
        });
        BackgroundThread { stop, thread: Some(thread) }
    }

    /// Lets it begin to stop, so that several need not be waited for in turn.
    pub fn request_stop(&self) {
        self.stop.request();
    }
}

impl Drop for BackgroundThread {
    fn drop(&mut self) {
        self.stop.request();
        // A panic in the thread has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
