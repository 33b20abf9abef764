//! Entry points for other programs: git hooks, agent hooks and the MCP server.

mod agents;
mod git;
mod mcp;
