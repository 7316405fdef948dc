//go:build linux

package kube_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/kube"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func TestAServiceAccountHasNoRightsOfItsOwn(t *testing.T) {
	c := kube.Start(t)
	c.Apply(t, "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: nobody}")
	_, err := c.Try("", "get", "secrets", "--kubeconfig="+c.ServiceAccountKubeconfig(t, "default", "nobody"))
	require.ErrorContains(t, err, `"system:serviceaccount:default:nobody" cannot list`)
}
