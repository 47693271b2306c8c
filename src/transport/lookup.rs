//! Looks up host names for readers. A lookup cannot be stopped, so each name has at most one under way.

use std::{
    collections::HashMap,
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::{Arc, LazyLock},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

use super::isolation::on_reader_thread;

type Addresses = Result<Vec<SocketAddr>, Arc<io::Error>>;
type Lookup = Shared<BoxFuture<'static, Addresses>>;

static UNDER_WAY: LazyLock<Mutex<HashMap<String, Lookup>>> = LazyLock::new(Mutex::default);

/// Returns a name's addresses, from the lookup that is under way or else from a new one.
pub(super) async fn addresses_of(name: &str) -> Addresses {
    let lookup = UNDER_WAY.lock().entry(name.to_owned()).or_insert_with(|| start(name.to_owned())).clone();
    lookup.await
}

fn start(name: String) -> Lookup {
    let lookup = on_reader_thread(move || {
        let found = (name.as_str(), 0).to_socket_addrs();
        UNDER_WAY.lock().remove(&name);
        found.map(Vec::from_iter).map_err(Arc::new)
    });
    lookup.boxed().shared()
}
