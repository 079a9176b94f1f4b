//! What AWS needs beyond the S3 client: a service's region, signed requests, and the token that MSK takes for IAM.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use reqwest::RequestBuilder;
use serde_json::Value;
use url::Url;

use super::http_client::{self, WholeResponse};

pub const MSK_TOKEN_LIFETIME: Duration = Duration::from_secs(900);

/// The region in a host's name, else that of the environment.
pub fn region(host: &str) -> Result<String> {
    if let Some((before, _)) = host.split_once(".amazonaws.com")
        && let Some(region) = before.trim_end_matches(".vpce").rsplit('.').next()
    {
        return Ok(region.to_owned());
    }
    let from_environment = ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(|name| std::env::var(name).ok());
    from_environment.with_context(|| format!("{host:?} names no region; set AWS_REGION"))
}

/// Signs requests to one service of one region with Signature Version 4.
struct Signer<'a> {
    credential: &'a AwsCredential,
    service: &'a str,
    region: &'a str,
    now: SystemTime,
}

impl Signer<'_> {
    /// Adds the headers that sign a request, with its body and the headers that it has.
    fn authorize(&self, request: &mut http::Request<String>) -> Result<()> {
        let mut headers = Vec::new();
        for (name, value) in request.headers() {
            headers.push((name.as_str(), value.to_str()?));
        }
        let body = SignableBody::Bytes(request.body().as_bytes());
        let signable =
            SignableRequest::new(request.method().as_str(), request.uri().to_string(), headers.into_iter(), body)?;
        self.sign(signable, SigningSettings::default())?.apply_to_request_http1x(request);
        Ok(())
    }

    /// A URL that anyone can GET for `lifetime`, as its query holds the signature.
    fn presign(&self, url: &str, lifetime: Duration) -> Result<String> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(lifetime);
        let signable = SignableRequest::new("GET", url, std::iter::empty(), SignableBody::Bytes(&[]))?;
        let mut request = http::Request::get(url).body(())?;
        self.sign(signable, settings)?.apply_to_request_http1x(&mut request);
        Ok(request.uri().to_string())
    }

    fn sign(&self, request: SignableRequest<'_>, settings: SigningSettings) -> Result<SigningInstructions> {
        let AwsCredential { key_id, secret_key, token } = self.credential;
        let identity = Credentials::new(key_id, secret_key, token.clone(), None, "snapflight").into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .name(self.service)
            .region(self.region)
            .time(self.now)
            .settings(settings)
            .build()?;
        let (instructions, _signature) = sign(request, &parameters.into())?.into_parts();
        Ok(instructions)
    }
}

/// A service that speaks one of AWS's JSON protocols.
pub struct JsonService {
    endpoint: Url,
    /// The name that requests are signed for.
    name: &'static str,
    content_type: &'static str,
    region: String,
    http: reqwest::Client,
    credentials: AwsCredentialProvider,
}

impl JsonService {
    /// Checks the settings, and sends no request.
    pub fn new(url: &Url, name: &'static str, content_type: &'static str) -> Result<Self> {
        let region = region(url.host_str().unwrap_or(""))?;
        let credentials = snapflight_engine::aws_credentials()?;
        Ok(Self { endpoint: url.join("/")?, name, content_type, region, http: http_client::new()?, credentials })
    }

    pub async fn call(&self, target: &str, arguments: &Value) -> Result<WholeResponse> {
        let mut request = http::Request::post(self.endpoint.as_str())
            .header("content-type", self.content_type)
            .header("x-amz-target", target)
            .body(arguments.to_string())?;
        let credential = self.credentials.get_credential().await?;
        let signer =
            Signer { credential: &credential, service: self.name, region: &self.region, now: SystemTime::now() };
        signer.authorize(&mut request)?;
        http_client::send(RequestBuilder::from_parts(self.http.clone(), request.try_into()?)).await
    }
}

/// The token with which a Kafka client signs in to MSK: a presigned URL for `kafka-cluster:Connect`, in base64.
pub fn msk_token(credential: &AwsCredential, region: &str, now: SystemTime) -> Result<String> {
    let signer = Signer { credential, service: "kafka-cluster", region, now };
    let url = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let presigned = signer.presign(&url, MSK_TOKEN_LIFETIME)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(format!("{presigned}&User-Agent=snapflight")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn credential() -> AwsCredential {
        AwsCredential { key_id: "dummy-key".into(), secret_key: "dummy-secret".into(), token: Some("a/b+c=".into()) }
    }

    fn midnight_of_2025_10_21() -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_761_004_800)
    }

    /// The signature is the one that botocore's `SigV4Auth` gives for the same request.
    #[test]
    fn a_request_is_signed_with_its_body_and_headers() {
        let request = http::Request::post("https://sqs.eu-west-1.amazonaws.com/");
        let mut request = request.header("x-amz-target", "AmazonSQS.ReceiveMessage").body("{}".to_owned()).unwrap();
        let signer =
            Signer { credential: &credential(), service: "sqs", region: "eu-west-1", now: midnight_of_2025_10_21() };
        signer.authorize(&mut request).unwrap();
        let authorization = request.headers()["authorization"].to_str().unwrap();
        assert!(
            authorization.ends_with("Signature=79f810a5f2de3174221fbefbad5acd0c95815d86c1bfe286c640dec2a32ed6f3"),
            "{authorization}"
        );
    }

    /// The signature is the one that botocore's `SigV4QueryAuth` gives for the same request.
    #[test]
    fn an_msk_token_is_the_presigned_url() {
        let token = msk_token(&credential(), "ap-northeast-1", midnight_of_2025_10_21()).unwrap();
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
        assert!(url.starts_with("https://kafka.ap-northeast-1.amazonaws.com/?Action=kafka-cluster%3AConnect&"));
        assert!(
            url.contains("&X-Amz-Signature=5baa7355c528cbc68d1b989db5c7ddf7506d3c5a78177078d93c7c8e322a2623&"),
            "{url}"
        );
    }

    #[test]
    fn a_hosts_region_is_read_from_its_name() {
        for host in [
            "sqs.eu-west-1.amazonaws.com",
            "b-1.main.c2.kafka.eu-west-1.amazonaws.com:9098",
            "v-1.sqs.eu-west-1.vpce.amazonaws.com",
        ] {
            assert_eq!(region(host).unwrap(), "eu-west-1");
        }
    }
}
