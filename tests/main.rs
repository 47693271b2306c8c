//! Drives the real program against real servers on loopback. A module a topic.

mod support;

mod access;
mod acting;
mod ambiguity;
mod audits;
mod browser;
mod campaign;
mod cluster;
mod contracts;
mod crashes;
mod databases;
mod delivery;
mod docs;
mod email;
mod feishu;
mod files;
mod first_run;
mod leaks;
mod limits;
mod on_call;
mod openclaw;
mod postgres_store;
mod presets;
mod probes;
mod promises;
mod proof;
mod review;
mod routes;
mod service;
mod sign_in;
mod stopped;
mod store;
mod tasks;
mod week;
mod wrapping;
