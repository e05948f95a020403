//! The HTTP client that the AWS SDK sends its requests through, to the store and to the sources of credentials.
//!
//! The SDK's own cannot be taught to accept a self-signed certificate. This one obeys `HTTPS_PROXY`, `HTTP_PROXY` and
//! `NO_PROXY`, follows no redirect, and repeats no request.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use http_body_util::BodyExt;
use reqwest::{Client, ClientBuilder, Url};

use crate::environment::trust::{ServerCheck, TrustedCertificates};
use crate::reporting::error::{Result, chain, invalid_settings};

/// The addresses at which EC2 and EKS hand out credentials over IPv6 start with these two groups.
const AWS_LOCAL_IPV6_PREFIX: [u16; 2] = [0xfd00, 0xec2];

/// Builds a client that trusts the system's CAs, and the certificates in `ca_file`.
pub fn build_http_client(ca_file: Option<&Path>) -> Result<SharedHttpClient> {
    let mut trusted = TrustedCertificates::of_system();
    if let Some(path) = ca_file {
        trusted = trusted.with_file(path)?;
    }
    let tls = ServerCheck { trusted: Some(trusted), checks_host_name: true }.into_builder().with_no_client_auth();
    let build = |builder: ClientBuilder| {
        let builder = builder.redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never());
        builder.tls_backend_preconfigured(tls.clone()).build().map_err(|error| {
            invalid_settings(format!("cannot make an HTTP client: {}", chain(&error)), "check the proxy settings")
        })
    };
    let clients = Arc::new(Clients { usual: build(Client::builder())?, direct: build(Client::builder().no_proxy())? });
    Ok(http_client_fn(move |settings, _| {
        let time_limit = settings.read_timeout().map(|limit| limit + settings.connect_timeout().unwrap_or_default());
        SharedHttpConnector::new(Connector { clients: clients.clone(), time_limit })
    }))
}

#[derive(Debug)]
struct Clients {
    usual: Client,
    /// This never uses a proxy.
    direct: Client,
}

#[derive(Clone, Debug)]
struct Connector {
    clients: Arc<Clients>,
    /// The SDK sets this for a metadata service, which may not exist. Requests to the store are timed by their caller.
    time_limit: Option<std::time::Duration>,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}

impl Connector {
    async fn send(self, request: HttpRequest) -> std::result::Result<HttpResponse, ConnectorError> {
        let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
        let mut request = reqwest::Request::try_from(request.map(reqwest::Body::wrap)).map_err(to_connector_error)?;
        *request.timeout_mut() = self.time_limit;
        let client = if is_node_service(request.url()) { &self.clients.direct } else { &self.clients.usual };
        let response = http::Response::from(client.execute(request).await.map_err(to_connector_error)?);
        let response = response.map(|body| SdkBody::from_body_1_x(body.map_err(reqwest::Error::without_url)));
        HttpResponse::try_from(response).map_err(|error| ConnectorError::other(error.into(), None))
    }
}

/// The URL is left out, since messages name the object themselves and errors are partly classified by their text.
fn to_connector_error(error: reqwest::Error) -> ConnectorError {
    let error = error.without_url();
    if error.is_timeout() { ConnectorError::timeout(error.into()) } else { ConnectorError::io(error.into()) }
}

/// Whether the URL is that of a service that hands out this node's or this pod's credentials. Through a proxy, the
/// request would carry a token there, and get the proxy's own role.
fn is_node_service(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    match host.parse() {
        Ok(IpAddr::V4(address)) => address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.segments().starts_with(&AWS_LOCAL_IPV6_PREFIX),
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_nodes_own_services_go_around_the_proxy() {
        for (host, expected) in
            [("169.254.170.23", true), ("[fd00:ec2::23]", true), ("10.0.0.1", false), ("s3.example.com", false)]
        {
            assert_eq!(is_node_service(&format!("http://{host}/").parse().unwrap()), expected, "{host}");
        }
    }
}
