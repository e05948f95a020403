//! One shipper as the operator sees it: the pod that stores one database's WAL, and what it last reported.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tiptoe_api::event::Event;
use tiptoe_api::failure::Failure;
use tiptoe_api::wal::Shipping;

use crate::cluster::pods;
use crate::workload::shipper::{INSTANCE_ANNOTATION, TARGET_ANNOTATION};

pub struct ObservedShipper {
    pub pod: Pod,
    /// `None` if it has not reported yet, or has been silent for too long.
    pub report: Option<ShipperReport>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ShipperReport {
    State(Box<Shipping>),
    /// The error with which the shipper exited.
    Exit(Failure),
}

impl ShipperReport {
    /// Returns `None` for an event that says nothing of shipping.
    pub fn from_event(event: Event) -> Option<Self> {
        match event {
            Event::Shipping(state) => Some(Self::State(Box::new(state))),
            Event::Error(failure) => Some(Self::Exit(failure)),
            _ => None,
        }
    }
}

impl ObservedShipper {
    pub fn state(&self) -> Option<&Shipping> {
        match self.report.as_ref()? {
            ShipperReport::State(state) => Some(state),
            ShipperReport::Exit(_) => None,
        }
    }

    /// Whether its pod is not being deleted.
    pub fn is_staying(&self) -> bool {
        !pods::is_being_deleted(&self.pod)
    }

    /// Whether its pod was made from `wanted`. That name holds a hash of the pod's spec, and a suffix may follow it.
    pub fn is_made_from(&self, wanted: &Pod) -> bool {
        self.pod.name_any().starts_with(&wanted.name_any())
    }

    /// The name of the pod or node whose database it serves.
    pub fn target_name(&self) -> &str {
        annotation(&self.pod, TARGET_ANNOTATION)
    }
}

/// The UID of the pod or node whose database a shipper's pod serves.
pub fn target_uid(shipper_pod: &Pod) -> &str {
    annotation(shipper_pod, INSTANCE_ANNOTATION)
}

fn annotation<'a>(pod: &'a Pod, name: &str) -> &'a str {
    pod.annotations().get(name).map(String::as_str).unwrap_or_default()
}
