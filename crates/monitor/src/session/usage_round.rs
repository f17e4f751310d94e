//! Has the nodes store their figures of usage for a command. Unlike a round of samples, that touches no rank.

use std::time::{Duration, Instant};

use super::asker::Asker;
use super::nodes::Nodes;
use crate::channel::FromSession;

/// How long the nodes are waited for. They are asked no more often than that, whatever the commands do.
const DURATION: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct UsageRound {
    asked: Option<Instant>,
    commands: Vec<Asker>,
}

impl UsageRound {
    pub fn add_command(&mut self, command: Asker, nodes: &Nodes) {
        if self.asked.is_none_or(|asked| asked.elapsed() > DURATION) {
            self.asked = Some(Instant::now());
            nodes.send_to_all(&FromSession::Usage);
        }
        self.commands.push(command);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.asked.filter(|_| !self.commands.is_empty()).map(|asked| asked + DURATION)
    }

    pub fn answer_if_over(&mut self, nodes: &Nodes) {
        let Some((asked, deadline)) = self.asked.zip(self.deadline()) else { return };
        if deadline <= Instant::now() || nodes.have_stored_since(asked) {
            self.commands.drain(..).for_each(|command| command.tell(&FromSession::UsageStored));
        }
    }
}
