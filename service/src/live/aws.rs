//! What AWS needs beyond the S3 client: a service's region, and the token that MSK takes for IAM.

use anyhow::{Context, Result};
use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use object_store::aws::AwsCredential;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub const TOKEN_SECONDS: i64 = 900;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The region in a host's name, else that of the environment.
pub fn region(host: &str) -> Result<String> {
    let named =
        host.split_once(".amazonaws.com").and_then(|(before, _)| before.trim_end_matches(".vpce").rsplit('.').next());
    let set = || ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(|name| std::env::var(name).ok());
    named.map(str::to_owned).or_else(set).with_context(|| format!("{host:?} names no region; set AWS_REGION"))
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A URL for the action `kafka-cluster:Connect`, presigned with Signature Version 4.
pub fn msk_token(credential: &AwsCredential, region: &str, now: Timestamp) -> String {
    let (host, time) = (format!("kafka.{region}.amazonaws.com"), now.strftime("%Y%m%dT%H%M%SZ").to_string());
    let scope = format!("{}/{region}/kafka-cluster/aws4_request", &time[..8]);
    // In the order of their names, as the signature has them.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect".to_owned())),
        ("X-Amz-Algorithm", Some("AWS4-HMAC-SHA256".to_owned())),
        ("X-Amz-Credential", Some(format!("{}/{scope}", credential.key_id))),
        ("X-Amz-Date", Some(time.clone())),
        ("X-Amz-Expires", Some(TOKEN_SECONDS.to_string())),
        ("X-Amz-Security-Token", credential.token.clone()),
        ("X-Amz-SignedHeaders", Some("host".to_owned())),
    ];
    let pair =
        |(name, value): (&str, Option<String>)| Some(format!("{name}={}", utf8_percent_encode(&value?, RESERVED)));
    let query = parameters.into_iter().filter_map(pair).collect::<Vec<_>>().join("&");
    let hash = |text: &str| hex(digest::digest(&digest::SHA256, text.as_bytes()));
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", hash(""));
    let signed = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&request));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let signature =
        scope.split('/').chain([signed.as_str()]).fold(format!("AWS4{}", credential.secret_key).into_bytes(), sign);
    BASE64_URL_SAFE_NO_PAD
        .encode(format!("https://{host}/?{query}&X-Amz-Signature={}&User-Agent=snapflight", hex(signature)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signature is the one that botocore's `SigV4QueryAuth` gives for the same request.
    #[test]
    fn an_msk_token_is_the_presigned_url() {
        let credential = AwsCredential {
            key_id: "dummy-key".into(),
            secret_key: "dummy-secret".into(),
            token: Some("a/b+c=".into()),
        };
        let token = msk_token(&credential, "ap-northeast-1", "2025-10-21T00:00:00Z".parse().unwrap());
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
