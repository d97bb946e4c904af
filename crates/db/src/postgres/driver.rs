//! The driver's client, which can be lent to a thread for a bulk load.

use std::thread::JoinHandle;

use postgres::Client;

use crate::{Error, Result};

pub(super) struct Driver {
    client: Option<Client>,
    borrower: Option<JoinHandle<(Client, Result<()>)>>,
    failure: Option<Error>,
}

impl Driver {
    pub fn new(client: Client) -> Driver {
        Driver { client: Some(client), borrower: None, failure: None }
    }

    /// Waits until the client is back.
    pub fn client(&mut self) -> &mut Client {
        if let Some(borrower) = self.borrower.take() {
            let (client, outcome) = borrower.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            (self.client, self.failure) = (Some(client), outcome.err());
        }
        self.client.as_mut().expect("the client is here unless it is lent")
    }

    pub fn is_busy(&self) -> bool {
        self.borrower.as_ref().is_some_and(|borrower| !borrower.is_finished())
    }

    /// Waits until the client is back, and tells how its borrower fared.
    pub fn settle(&mut self) -> Result<()> {
        self.client();
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn lend(&mut self, work: impl FnOnce(&mut Client) -> Result<()> + Send + 'static) -> Result<()> {
        self.settle()?;
        let mut client = self.client.take().expect("settling brings the client back");
        self.borrower = Some(std::thread::spawn(move || {
            let outcome = work(&mut client);
            (client, outcome)
        }));
        Ok(())
    }
}
