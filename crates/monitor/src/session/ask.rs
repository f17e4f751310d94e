//! How a command asks the session of a running launch.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{Record, StepKey};
use mpi_check_model::sample::Sample;
use mpi_check_store::Store;

use super::asker::ACKNOWLEDGE_TIMEOUT;
use super::stacks::DEADLINE;
use crate::channel::{self, FromSession, Reader, ToSession};

/// The session's answer, which may come long after its acknowledgement.
fn ask(store: &Store, step: &StepKey, question: &ToSession) -> Result<FromSession> {
    let address = store.control(step)?.address.context("it has no supervisor that listens")?;
    let place = format!("its supervisor at {}:{}", address.host, address.port);
    let stream =
        channel::connect(&address, step, ACKNOWLEDGE_TIMEOUT).with_context(|| format!("{place} cannot be reached"))?;
    channel::send(&stream, question, ACKNOWLEDGE_TIMEOUT)?;
    let (mut reader, mut wait) = (Reader::new(stream), ACKNOWLEDGE_TIMEOUT);
    while let Some(message) = reader.receive(Instant::now() + wait).or_log("the connection broke").flatten() {
        match message {
            FromSession::Sampling => wait = DEADLINE * 3,
            answer => return Ok(answer),
        }
    }
    bail!("{place} does not answer")
}

/// Where the ranks are now.
pub fn ask_for_stacks(store: &Store, step: &StepKey) -> Result<Vec<Sample>> {
    let FromSession::Samples(samples) = ask(store, step, &ToSession::Stacks)? else {
        bail!("its supervisor has sent no stacks");
    };
    Ok(samples)
}

/// Returns once the store has the nodes' present figures.
pub fn ask_for_usage(store: &Store, step: &StepKey) -> Result<()> {
    ask(store, step, &ToSession::Usage).map(drop)
}

/// Replaces what the record has stored of its output and its time limit.
pub fn ask_for_output(store: &Store, step: &mut Record) -> Result<()> {
    let answer = ask(store, &step.header.key, &ToSession::Followed)?;
    let FromSession::Followed { followed, time_limit, time_limit_seconds } = answer else {
        bail!("its supervisor does not tell of its output");
    };
    step.followed = followed.map(|followed| *followed);
    (step.header.time_limit, step.header.time_limit_seconds) = (time_limit, time_limit_seconds);
    Ok(())
}
