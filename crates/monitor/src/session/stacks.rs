//! One round of samples from all nodes.

use std::time::{Duration, Instant};

use mpi_check_model::sample::Sample;

use super::asker::Asker;
use crate::channel::FromSession;

/// A node with many busy ranks and few free CPUs is slow to sample them all.
pub const DEADLINE: Duration = Duration::from_secs(20);
const TIME_PER_NODE: Duration = Duration::from_millis(2);

pub struct SampleRound {
    pub asked: Instant,
    pub deadline: Instant,
    pub is_for_policy: bool,
    commands: Vec<Asker>,
}

impl SampleRound {
    pub fn new(nodes: usize) -> SampleRound {
        let asked = Instant::now();
        SampleRound {
            asked,
            deadline: asked + DEADLINE + TIME_PER_NODE * nodes as u32,
            is_for_policy: false,
            commands: Vec::new(),
        }
    }

    pub fn add_command(&mut self, command: Asker) {
        command.tell(&FromSession::Sampling);
        self.commands.push(command);
    }

    pub fn answer_commands(&self, samples: &[Sample]) {
        if !self.commands.is_empty() {
            let answer = FromSession::Samples(Sample::join(samples).into_iter().collect());
            self.commands.iter().for_each(|command| command.tell(&answer));
        }
    }
}
