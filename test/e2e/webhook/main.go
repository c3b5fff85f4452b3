// Webhook stands for a third party's in the end-to-end tests. It labels each pod
// with its own name, and refuses one that shares the host's processes.
package main

import (
	"errors"
	"log"
	"net/http"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/test/harness"
)

func main() {
	log.Fatal(http.ListenAndServeTLS(":8443", "/tls/tls.crt", "/tls/tls.key", harness.PodWebhook(func(pod *corev1.Pod) error {
		if pod.Spec.HostPID {
			return errors.New("no hostPID")
		}
		metav1.SetMetaDataLabel(&pod.ObjectMeta, "seen-by-"+os.Getenv("NAME"), "true")
		return nil
	})))
}
