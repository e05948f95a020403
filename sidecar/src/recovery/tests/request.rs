//! What each combination of a request's options asks for.

use crate::recovery::request::RecoveryTarget::{Latest, Xid};
use crate::recovery::request::{RecoveryRequest, RequestedTimeline};

fn named_backup() -> RecoveryRequest {
    RecoveryRequest { backup: Some("a".parse().unwrap()), ..RecoveryRequest::default() }
}

#[test]
fn the_effective_target_and_the_default() {
    let nothing = RecoveryRequest::default;
    // Each row has the request, its effective target, and whether it is the default.
    let rows = [
        (nothing(), Some(Latest), true),
        (RecoveryRequest { bare: true, ..nothing() }, None, true),
        (RecoveryRequest { cluster: Some("1".parse().unwrap()), ..nothing() }, Some(Latest), false),
        (RecoveryRequest { target: Some(Xid(7)), ..nothing() }, Some(Xid(7)), false),
        (named_backup(), None, false),
        (RecoveryRequest { target: Some(Xid(7)), ..named_backup() }, Some(Xid(7)), false),
        (RecoveryRequest { timeline: Some(RequestedTimeline::Latest), ..named_backup() }, Some(Latest), false),
    ];
    for (request, target, is_default) in rows {
        assert_eq!(request.effective_target(), target, "{request:?}");
        assert_eq!(request.is_default(), is_default, "{request:?}");
    }
}
