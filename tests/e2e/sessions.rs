//! TensorFlow's API, and the sessions of the Rust library.

use devd::{Cluster, Error, Server, ServerConfig, Session};
use devd_proto::convert;
use devd_proto::tensorflow::master_service_client::MasterServiceClient;
use devd_proto::tensorflow::worker_service_client::WorkerServiceClient;
use devd_proto::tensorflow::{self as tf, DeviceAttributes};
use devd_transport::Connection;
use tonic::{Code, Status};

use crate::harness::{SimulatedNetwork, assert_contains};

async fn list_cpu_names(session: Session) -> Vec<String> {
    let listing = session.list_devices().await.unwrap();
    assert!(listing.devices().all(|device| device.incarnation.is_some()));
    listing
        .devices()
        .filter(|device| device.device_type == "CPU")
        .map(|device| device.to_string())
        .collect()
}

#[tokio::test]
async fn a_session_with_no_target_lists_this_machine() {
    assert_eq!(
        list_cpu_names(Session::new()).await,
        ["/job:localhost/replica:0/task:0/device:CPU:0"]
    );
}

#[tokio::test]
async fn a_local_server_lists_itself() {
    let server = Server::create_local_server().await.unwrap();
    assert_eq!(
        list_cpu_names(Session::new().target(&server.target()).unwrap()).await,
        ["/job:local/replica:0/task:0/device:CPU:0"]
    );
}

#[tokio::test]
async fn a_propagated_cluster_renames_two_local_servers() {
    let (first_server, second_server) = (
        Server::create_local_server().await.unwrap(),
        Server::create_local_server().await.unwrap(),
    );
    let cluster =
        Cluster::of([("worker", [first_server.target(), second_server.target()])]).unwrap();
    let names =
        list_cpu_names(Session::new().target(&first_server.target()).unwrap().cluster(cluster))
            .await;
    assert_eq!(
        names,
        ["/job:worker/replica:0/task:0/device:CPU:0", "/job:worker/replica:0/task:1/device:CPU:0"]
    );
}

#[tokio::test]
async fn the_index_past_the_end_is_an_invalid_argument() {
    let listing = devd::list_local_devices().await.unwrap();
    let device_count = listing.devices().count();
    assert!(listing.device(device_count - 1).is_ok());
    assert!(matches!(listing.device(device_count).map_err(Error::from), Err(Error::Input(_))));
}

pub(crate) type MasterClient = MasterServiceClient<Connection>;

pub(crate) async fn create_session(
    master: &mut MasterClient,
    cluster: Option<&Cluster>,
    filters: &[&str],
) -> Result<String, Status> {
    let device_filters = filters.iter().map(ToString::to_string).collect();
    let config = tf::ConfigProto {
        cluster_def: cluster.map(convert::cluster::to_cluster_def),
        device_filters,
        ..Default::default()
    };
    let request =
        tf::CreateSessionRequest { config: Some(config), target: "grpc://h0:2222".into() };
    Ok(master.create_session(request).await?.into_inner().session_handle)
}

pub(crate) async fn list_devices(
    master: &mut MasterClient,
    handle: &str,
) -> Result<Vec<DeviceAttributes>, Status> {
    let response = master
        .list_devices(tf::ListDevicesRequest { session_handle: handle.into() })
        .await?
        .into_inner();
    Ok([response.local_device, response.remote_device].concat())
}

async fn list_short_names(
    master: &mut MasterClient,
    cluster: Option<&Cluster>,
    filters: &[&str],
) -> String {
    let handle = create_session(master, cluster, filters).await.unwrap();
    let shorten_name = |device: DeviceAttributes| {
        device.name.replace("/job:", "").replace("/replica:0/task:", "/").replace("/device:", "/")
    };
    list_devices(master, &handle)
        .await
        .unwrap()
        .into_iter()
        .map(shorten_name)
        .collect::<Vec<_>>()
        .join(" ")
}

#[tokio::test(start_paused = true)]
async fn devices_are_sorted_by_number_and_have_tensorflows_defaults() {
    let network = SimulatedNetwork::start_cluster(12).await;
    let mut master = MasterClient::new(network.open_connection(3).await);
    let handle = create_session(&mut master, None, &[]).await.unwrap();
    let devices = list_devices(&mut master, &handle).await.unwrap();
    let cpus: Vec<_> = devices.iter().filter(|device| device.device_type == "CPU").collect();
    let expected: Vec<_> =
        (0..12).map(|index| format!("/job:worker/replica:0/task:{index}/device:CPU:0")).collect();
    assert_eq!(cpus.iter().map(|device| device.name.clone()).collect::<Vec<_>>(), expected);
    assert!(cpus.iter().all(|device| device.xla_global_id == -1 && device.locality == Some(Default::default())));
    let incarnations: std::collections::HashSet<u64> =
        devices.iter().map(|device| device.incarnation).collect();
    assert!(incarnations.len() == 24 && !incarnations.contains(&0));

    let split_response =
        master.list_devices(tf::ListDevicesRequest::default()).await.unwrap().into_inner();
    assert_eq!(
        (split_response.local_device.as_slice(), split_response.remote_device.len()),
        (&devices[6..8], 22)
    );
}

#[tokio::test(start_paused = true)]
async fn filters_avoid_a_dead_task_and_keep_the_master_only_in_its_own_cluster() {
    let network = SimulatedNetwork::start_cluster(3).await;
    network.kill_server(2);
    let mut master = MasterClient::new(network.open_connection(0).await);
    assert_eq!(
        list_short_names(&mut master, None, &["/task:1/gpu:0"]).await,
        "worker/0/CPU:0 worker/0/GPU:0 worker/1/GPU:0"
    );
    assert_eq!(
        list_short_names(
            &mut master,
            Some(&SimulatedNetwork::build_cluster(3)),
            &["/task:1/gpu:0"]
        )
        .await,
        "worker/1/GPU:0"
    );
    for invalid_filter in ["bogus", "job:ps", "/job:a-b"] {
        assert_eq!(
            create_session(&mut master, None, &[invalid_filter]).await.unwrap_err().code(),
            Code::InvalidArgument,
            "{invalid_filter}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_def_may_give_the_masters_startup_name_to_any_task() {
    let network = SimulatedNetwork::start_cluster(2).await;
    let mut master = MasterClient::new(network.open_connection(0).await);
    let swapped = Cluster::of([("worker", ["h1:2222", "h0:2222"])]).unwrap();
    for cluster in [SimulatedNetwork::build_cluster(2), swapped] {
        assert_eq!(
            list_short_names(&mut master, Some(&cluster), &["/cpu:0"]).await,
            "worker/0/CPU:0 worker/1/CPU:0"
        );
    }
    for (addresses, expected_message) in [
        (["h1:2222", "h2:2222"], "not in the ClusterDef"),
        (["h0:2222", "h0:2222"], "several tasks"),
    ] {
        let error =
            create_session(&mut master, Some(&Cluster::of([("worker", addresses)]).unwrap()), &[])
                .await
                .unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
        assert_contains(error.message(), &[expected_message]);
    }
}

#[tokio::test(start_paused = true)]
async fn handles_follow_tensorflows_codes_and_expire() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let mut master = MasterClient::new(network.open_connection(0).await);
    let handle = create_session(&mut master, None, &[]).await.unwrap();
    let create_extend_request = |version| tf::ExtendSessionRequest {
        session_handle: handle.clone(),
        current_graph_version: version,
    };
    assert_eq!(
        master.extend_session(create_extend_request(0)).await.unwrap().get_ref().new_graph_version,
        1
    );
    assert_eq!(
        master.extend_session(create_extend_request(0)).await.unwrap_err().code(),
        Code::Aborted
    );
    let close_request = tf::CloseSessionRequest { session_handle: handle.clone() };
    master.close_session(close_request.clone()).await.unwrap();
    assert_eq!(master.close_session(close_request).await.unwrap_err().code(), Code::Aborted);
    assert_eq!(list_devices(&mut master, &handle).await.unwrap_err().code(), Code::InvalidArgument);

    let handle = create_session(&mut master, None, &[]).await.unwrap();
    master.reset(tf::ResetRequest::default()).await.unwrap();
    assert_eq!(list_devices(&mut master, &handle).await.unwrap_err().code(), Code::InvalidArgument);

    let handle = create_session(&mut master, None, &[]).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(3_601)).await;
    assert_eq!(list_devices(&mut master, &handle).await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_would_abort_tensorflow_is_never_sent_to_it() {
    let network = SimulatedNetwork::default();
    network
        .start_server_with(
            0,
            ServerConfig { job: Some("my-job".into()), ..network.build_server_config(0) },
        )
        .await;
    let connection = network.open_connection(0).await;
    let status = WorkerServiceClient::new(connection.clone())
        .get_status(tf::GetStatusRequest::default())
        .await;
    assert_contains(status.unwrap_err().message(), &["TensorFlow cannot read", "my-job"]);
    assert_contains(
        list_devices(&mut MasterClient::new(connection), "").await.unwrap_err().message(),
        &["my-job"],
    );
    assert!(
        devd_client::Lister::list(&network.create_lister(1), Default::default())
            .await
            .unwrap()
            .is_complete()
    );
}

#[tokio::test(start_paused = true)]
async fn computation_is_rejected_with_a_reason() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let mut client = tonic::client::Grpc::new(network.open_connection(0).await);
    let path = http::uri::PathAndQuery::from_static("/tensorflow.MasterService/RunStep");
    let response: Result<tonic::Response<()>, _> =
        client.unary(tonic::Request::new(()), path, tonic_prost::ProstCodec::default()).await;
    let status = response.unwrap_err();
    assert_eq!(status.code(), Code::Unimplemented);
    assert_contains(status.message(), &["this task is devd"]);
}
