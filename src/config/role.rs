//! The three tokens, and where each is set or kept.

/// What a token is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Does everything.
    Admin,
    /// Reads everything, and changes nothing.
    Reader,
    /// Reports on tasks. Every audited script holds this token.
    Reporter,
}

impl Role {
    pub const ALL: [Role; 3] = [Role::Admin, Role::Reader, Role::Reporter];

    /// Returns the key under `[server]` that sets the token.
    pub fn key(self) -> &'static str {
        match self {
            Role::Admin => "admin_token",
            Role::Reader => "read_token",
            Role::Reporter => "report_token",
        }
    }

    /// Returns the file in the state folder that holds the token if the configuration does not set it.
    pub fn file_name(self) -> &'static str {
        match self {
            Role::Admin => "admin-token",
            Role::Reader => "read-token",
            Role::Reporter => "report-token",
        }
    }
}
