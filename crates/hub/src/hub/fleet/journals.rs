//! Copies shipped journals from the database to this hub's journal folder, where `audit` and the page read them.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::Duration;

use super::database::{FleetDatabase, Shipment};
use countersign_store::config::Home;
use countersign_store::files;
use countersign_store::inbox::InboxError;
use countersign_store::journal::{Provenance, store};

const PAUSE: Duration = Duration::from_millis(250);
const STEP: i64 = 1 << 20;

pub(super) async fn copy_for_ever(database: Arc<FleetDatabase>, home: Home) {
    let (mut changes, mut copied) = (database.changes(), 0);
    loop {
        let mut is_complete = true;
        let shipments = database.shipments(copied).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot list the shipped journals");
            Vec::new()
        });
        for shipment in &shipments {
            if let Err(error) = copy(&database, &home, shipment).await {
                tracing::warn!(run = shipment.run, %error, "cannot copy a shipped journal");
                is_complete = false;
            }
        }
        if let Some(last) = shipments.last().filter(|_| is_complete) {
            copied = last.revision;
        }
        tokio::time::sleep(if is_complete { PAUSE } else { 20 * PAUSE }).await;
        if changes.changed().await.is_err() {
            return;
        }
    }
}

async fn copy(database: &FleetDatabase, home: &Home, shipment: &Shipment) -> Result<(), InboxError> {
    let path = store::path_of(home, &shipment.run);
    let origin = Provenance::new(&shipment.worker, &shipment.key);
    if store::stored_in(&home.journal_dir(), &shipment.run).is_some_and(|stored| stored != path) {
        // Only a journal that had arrived whole is compressed.
        return Ok(());
    } else if !path.exists() {
        files::create_private_folder(&home.journal_dir())
            .and_then(|()| origin.keep(home, &shipment.run))
            .map_err(InboxError::hub)?;
    } else if Provenance::of(home, &path) != Some(origin) {
        // It was written here, by a worker that shares this folder or by a proxy whose id a worker has taken.
        return Ok(());
    }
    let file =
        OpenOptions::new().append(true).create(true).mode(0o600).open(&path).map_err(InboxError::hub)?;
    // Another hub may share this folder. Whichever has the lock is copying the same bytes.
    file.try_lock().map_err(InboxError::hub)?;
    let file = Arc::new(file);
    let mut size = file.metadata().map_err(InboxError::hub)?.len() as i64;
    while size < shipment.size {
        let (bytes, file) = (database.journal(&shipment.run, size, STEP).await?, file.clone());
        if bytes.is_empty() {
            break;
        }
        size += bytes.len() as i64;
        let written: io::Result<()> =
            tokio::task::spawn_blocking(move || (&*file).write_all(&bytes)).await.map_err(InboxError::hub)?;
        written.map_err(InboxError::hub)?;
    }
    Ok(())
}
