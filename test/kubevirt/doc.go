// Package kubevirt tests the kubevirt back end as a process, against a real kube-apiserver and etcd. KubeVirt, CDI and
// the storage behind them are a stand-in.
package kubevirt
