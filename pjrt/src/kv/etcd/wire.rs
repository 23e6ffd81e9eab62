//! The messages of etcd's API, version 3.

use prost::bytes::Bytes;

use crate::kv::grpc::messages;

pub const RANGE: &str = "/etcdserverpb.KV/Range";
pub const DELETE: &str = "/etcdserverpb.KV/DeleteRange";
pub const TRANSACTION: &str = "/etcdserverpb.KV/Txn";
pub const WATCH: &str = "/etcdserverpb.Watch/Watch";
pub const AUTHENTICATE: &str = "/etcdserverpb.Auth/Authenticate";
pub const LEASE_GRANT: &str = "/etcdserverpb.Lease/LeaseGrant";
pub const LEASE_KEEP_ALIVE: &str = "/etcdserverpb.Lease/LeaseKeepAlive";
pub const LEASE_TIME_TO_LIVE: &str = "/etcdserverpb.Lease/LeaseTimeToLive";
pub const LEASE_REVOKE: &str = "/etcdserverpb.Lease/LeaseRevoke";

pub const EQUAL: i32 = 0;
pub const GREATER: i32 = 1;
pub const CREATE_REVISION: i32 = 1;
pub const PUT_EVENT: i32 = 0;

messages! {
    Header {
        revision: i64 = [int64, tag = "3"],
    }
    Entry {
        key: Vec<u8> = [bytes = "vec", tag = "1"],
        value: Bytes = [bytes = "bytes", tag = "5"],
    }
    /// Reads a range of keys, or one key if the range has no end.
    Range {
        key: Vec<u8> = [bytes = "vec", tag = "1"],
        end: Vec<u8> = [bytes = "vec", tag = "2"],
        limit: i64 = [int64, tag = "3"],
        keys_only: bool = [bool, tag = "8"],
    }
    RangeReply {
        header: Option<Header> = [message, optional, tag = "1"],
        entries: Vec<Entry> = [message, repeated, tag = "2"],
        more: bool = [bool, tag = "3"],
    }
    Put {
        key: Vec<u8> = [bytes = "vec", tag = "1"],
        value: Vec<u8> = [bytes = "vec", tag = "2"],
    }
    Delete {
        key: Vec<u8> = [bytes = "vec", tag = "1"],
        end: Vec<u8> = [bytes = "vec", tag = "2"],
    }
    Compare {
        relation: i32 = [int32, tag = "1"],
        target: i32 = [int32, tag = "2"],
        key: Vec<u8> = [bytes = "vec", tag = "3"],
        create_revision: Option<i64> = [int64, optional, tag = "5"],
    }
    /// Exactly one field is set.
    Operation {
        range: Option<Range> = [message, optional, tag = "1"],
        put: Option<Put> = [message, optional, tag = "2"],
        delete: Option<Delete> = [message, optional, tag = "3"],
    }
    OperationReply {
        range: Option<RangeReply> = [message, optional, tag = "1"],
    }
    Transaction {
        conditions: Vec<Compare> = [message, repeated, tag = "1"],
        then: Vec<Operation> = [message, repeated, tag = "2"],
        otherwise: Vec<Operation> = [message, repeated, tag = "3"],
    }
    TransactionReply {
        succeeded: bool = [bool, tag = "2"],
        replies: Vec<OperationReply> = [message, repeated, tag = "3"],
    }
    NewWatch {
        key: Vec<u8> = [bytes = "vec", tag = "1"],
        start_revision: i64 = [int64, tag = "3"],
    }
    Watch {
        create: Option<NewWatch> = [message, optional, tag = "1"],
    }
    Event {
        kind: i32 = [int32, tag = "1"],
        entry: Option<Entry> = [message, optional, tag = "2"],
    }
    WatchReply {
        canceled: bool = [bool, tag = "4"],
        events: Vec<Event> = [message, repeated, tag = "11"],
    }
    Grant {
        seconds: i64 = [int64, tag = "1"],
        id: i64 = [int64, tag = "2"],
    }
    Lease {
        id: i64 = [int64, tag = "1"],
    }
    /// Of a lease that is gone, a renewal says 0 and a question -1.
    LeaseReply {
        seconds: i64 = [int64, tag = "3"],
    }
    Authenticate {
        user: String = [string, tag = "1"],
        password: String = [string, tag = "2"],
    }
    AuthenticateReply {
        token: String = [string, tag = "2"],
    }
}
