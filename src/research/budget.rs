//! The limits of a research run, checked before each turn and each tool call.

use std::time::Instant;

use crate::KovaError;
use crate::config::ResearchSettings;
use crate::pipeline::ResearchOutcome;

pub struct ResearchBudget {
    pub turn_count: u32,
    pub tool_call_count: u32,
    pub deadline: Instant,
    max_turns: u32,
    max_tool_calls: u32,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum BudgetExceeded {
    #[error("turns exceeded: no plan after {0}")]
    Turns(u32),
    #[error("tool calls exceeded: no plan after {0}")]
    ToolCalls(u32),
    #[error("wall timeout: research.timeout expired before a plan was accepted")]
    Time,
}

impl ResearchBudget {
    pub fn new(settings: &ResearchSettings) -> Self {
        Self {
            turn_count: 0,
            tool_call_count: 0,
            deadline: Instant::now() + settings.timeout,
            max_turns: settings.max_turns.get(),
            max_tool_calls: settings.max_tool_calls.get(),
        }
    }

    pub fn charge_turn(&mut self) -> Result<(), BudgetExceeded> {
        self.check_deadline()?;
        if self.turn_count == self.max_turns {
            return Err(BudgetExceeded::Turns(self.max_turns));
        }
        self.turn_count += 1;
        Ok(())
    }

    pub fn charge_tool_call(&mut self) -> Result<(), BudgetExceeded> {
        self.check_deadline()?;
        if self.tool_call_count == self.max_tool_calls {
            return Err(BudgetExceeded::ToolCalls(self.max_tool_calls));
        }
        self.tool_call_count += 1;
        Ok(())
    }

    /// Returns how many more turns with one tool call each fit in the budget.
    pub fn count_remaining_steps(&self) -> u32 {
        (self.max_turns - self.turn_count).min(self.max_tool_calls - self.tool_call_count)
    }

    fn check_deadline(&self) -> Result<(), BudgetExceeded> {
        if Instant::now() < self.deadline { Ok(()) } else { Err(BudgetExceeded::Time) }
    }
}

impl BudgetExceeded {
    pub fn to_outcome(self) -> ResearchOutcome {
        match self {
            Self::Turns(_) => ResearchOutcome::TurnsExceeded,
            Self::ToolCalls(_) => ResearchOutcome::ToolCallsExceeded,
            Self::Time => ResearchOutcome::WallTimeout,
        }
    }

    pub fn to_error(self) -> KovaError {
        let (error, key) = match self {
            Self::Turns(_) => (KovaError::refused(self.to_string()), "max_turns"),
            Self::ToolCalls(_) => (KovaError::refused(self.to_string()), "max_tool_calls"),
            Self::Time => (KovaError::could_not_run(self.to_string()), "timeout"),
        };
        error.hint(format!(
            "raise `{key}` under [research] in .kova/config.toml, then: kova amend --reason budget"
        ))
    }
}
