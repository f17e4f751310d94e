use mpi_check_model::record::{Address, Header, Node};

use super::*;
use crate::channel::{Delivery, Hub};
use crate::user::open_store;
use crate::watcher::inbox::Inbox;

const PATIENCE: Duration = Duration::from_secs(60);

/// Hands a report over to a session that gives this answer, if any. Whether the node has then written it itself.
fn is_written_after(answer: Option<FromSession>) -> bool {
    let (folder, key) =
        (tempfile::tempdir().unwrap(), StepKey { job: "7".into(), step: "0".into(), ..Default::default() });
    let (config, hub) = (Config { store: Some(folder.path().into()), ..Config::default() }, Hub::open(None).unwrap());
    let route = Route::At(Address { host: "localhost".into(), ..hub.address.clone().unwrap() });
    let ((inbox, _notices), (_, session)) = (Inbox::new().unwrap(), hub.claim(&key));
    let sender = ReportSender::start(key.clone(), route, true, &config, Poster::new(&inbox, 0)).unwrap();
    let node = Node { writer: "n1-1".into(), complete: true, ..Node::default() };
    let report = NodeReport { header: Header::new(key.clone(), 0), node, ..NodeReport::default() };
    sender.report(Draft {
        report,
        ranks: Vec::new(),
        evidence: Default::default(),
        is_wanted: true,
        may_hand_over: true,
    });

    let Delivery(peer, message) = session.recv_timeout(PATIENCE).unwrap();
    assert!(matches!(message, Some(ToSession::Report { keeping: Keeping::HandedOver, .. })));
    answer.iter().for_each(|answer| peer.send(answer, PATIENCE));
    assert_eq!(sender.flush().recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    open_store(&config, mpi_check_host::user::own_id()).unwrap().has_parts(&key).unwrap()
}

#[test]
fn a_node_writes_the_report_that_it_hands_over_unless_the_session_keeps_it() {
    assert!(!is_written_after(Some(FromSession::Kept(true))));
    assert!(is_written_after(Some(FromSession::Kept(false))));
    assert!(is_written_after(None));
}
