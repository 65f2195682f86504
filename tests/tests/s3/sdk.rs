//! The AWS SDK for Rust, with its defaults.

use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Credentials, Region};
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{
    ChecksumAlgorithm, ChecksumMode, ChecksumType, CompletedMultipartUpload, CompletedPart,
};
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode};
use ramet_tests::Ramet;

use crate::{noise, serve};

fn client(ramet: &Ramet) -> Client {
    let env = ramet.json("env");
    let text = |field: &str| env[field].as_str().unwrap().to_owned();
    let trust = TrustStore::empty()
        .with_pem_certificate(std::fs::read(ramet.dir().join("cert.pem")).unwrap());
    let http = aws_smithy_http_client::Builder::new()
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .tls_context(TlsContext::builder().with_trust_store(trust).build().unwrap());
    let config = aws_sdk_s3::Config::builder()
        .credentials_provider(Credentials::new(text("id"), text("secret"), None, None, "ramet env"))
        .region(Region::new(text("region")))
        .endpoint_url(text("endpoint"))
        .http_client(http.build_https());
    Client::from_conf(config.build())
}

#[tokio::test]
async fn default_uploads_reach_the_mount_unframed_over_http_and_tls() {
    for tls in [false, true] {
        let ramet = serve(tls);
        let (s3, local) = (client(&ramet), ramet.dir().join("local"));
        assert_eq!(ramet.ok("env").contains("https://"), tls);
        for length in [0, 12, 20 << 20] {
            let bytes = noise(1, length);
            std::fs::write(&local, &bytes).unwrap();
            // From memory the checksum goes in a header; from a file, in a trailer after chunks.
            for (key, body) in [
                ("memory", bytes.clone().into()),
                ("file", ByteStream::from_path(&local).await.unwrap()),
            ] {
                s3.put_object().bucket("app").key(key).body(body).send().await.unwrap();
                assert!(
                    std::fs::read(ramet.path("app/main").join(key)).unwrap() == bytes,
                    "{key} of {length} bytes"
                );
            }
            let got = s3.get_object().bucket("app").key("file").send().await.unwrap();
            assert!(got.checksum_crc32.is_some() && got.content_encoding.is_none());
            assert!(got.body.collect().await.unwrap().to_vec() == bytes);
        }
    }
}

#[tokio::test]
async fn the_checksum_joined_from_parts_is_that_of_the_whole() {
    let ramet = serve(false);
    let (s3, bytes) = (client(&ramet), noise(1, (5 << 20) + 777));
    for algorithm in
        [ChecksumAlgorithm::Crc32, ChecksumAlgorithm::Crc32C, ChecksumAlgorithm::Crc64Nvme]
    {
        let begin = s3
            .create_multipart_upload()
            .bucket("app")
            .key("k")
            .checksum_type(ChecksumType::FullObject);
        let id =
            begin.checksum_algorithm(algorithm.clone()).send().await.unwrap().upload_id.unwrap();
        let mut parts = CompletedMultipartUpload::builder();
        for (number, part) in (1..).zip(bytes.chunks(5 << 20)) {
            let upload = s3.upload_part().bucket("app").key("k").upload_id(&id).part_number(number);
            let sent = upload
                .checksum_algorithm(algorithm.clone())
                .body(part.to_vec().into())
                .send()
                .await
                .unwrap();
            parts = parts
                .parts(CompletedPart::builder().part_number(number).set_e_tag(sent.e_tag).build());
        }
        let complete = s3.complete_multipart_upload().bucket("app").key("k").upload_id(id);
        complete.multipart_upload(parts.build()).send().await.unwrap();
        let got = s3
            .get_object()
            .bucket("app")
            .key("k")
            .checksum_mode(ChecksumMode::Enabled)
            .send()
            .await
            .unwrap();
        assert!(
            got.checksum_crc32().or(got.checksum_crc32_c()).or(got.checksum_crc64_nvme()).is_some()
        );
        // The SDK checks the bytes against that checksum as it reads them.
        assert!(got.body.collect().await.unwrap().to_vec() == bytes);
    }
}
