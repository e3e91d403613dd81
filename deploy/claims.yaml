# Two ways to ask for a pair of chips. A pod names one in `resourceClaims`. See docs/kubernetes.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: linked-chips
spec:
  spec:
    devices:
      requests:
        - name: chips
          exactly:
            deviceClassName: berth
            count: 2
            selectors:
              - cel:
                  expression: device.capacity["berth.local"].memory.isGreaterThan(quantity("100Mi"))
      constraints:
        - matchAttribute: berth.local/linkGroup
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: separate-domains
spec:
  spec:
    devices:
      requests:
        - name: chips
          exactly: {deviceClassName: berth, count: 2}
      # No two chips of one reset domain have the same place in it.
      constraints:
        - matchAttribute: berth.local/placeInDomain
