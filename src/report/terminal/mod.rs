//! Reports as styled text for the terminal.

mod checks;
mod events;
mod status;
mod styled_text;

pub use checks::render_report;
pub use events::render_event;
pub use status::{render_next_step, render_phases, render_status};
pub use styled_text::{
    BOLD, DIM, ERROR, PLAIN, SUCCESS, StyledText, WARNING, escape_control_characters,
    get_verdict_style,
};
