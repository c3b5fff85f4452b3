package providertest

import (
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/provider"
	"github.com/narthex-dev/narthex/internal/peerpod/providers/aws"
)

// AWS returns the subject for an EC2 API at endpoint, without UserData and Leftovers.
// It has its own credentials, so the SDK looks for no others.
func AWS(endpoint, image, subnet string) Subject {
	return Subject{
		New: aws.New, Shape: v1alpha1.VMShape{InstanceType: "m6a.large"}, MissingImage: "ami-00000000",
		Settings: provider.Settings{
			Credentials: map[string][]byte{"AWS_ACCESS_KEY_ID": []byte("test"), "AWS_SECRET_ACCESS_KEY": []byte("test\n")},
			Pool: &v1alpha1.VMPool{Spec: v1alpha1.VMPoolSpec{
				Sizing: v1alpha1.VMSizing{
					InstanceTypes: []v1alpha1.InstanceType{{Name: "m6a.large", VCPUs: 2, Memory: resource.MustParse("8Gi")}},
				},
				Provider: v1alpha1.VMProvider{
					AWS: &v1alpha1.AWSProvider{Region: "us-east-1", Endpoint: endpoint, Image: image, SubnetID: subnet},
				},
			}},
		},
	}
}
