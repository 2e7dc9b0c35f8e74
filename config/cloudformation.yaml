AWSTemplateFormatVersion: "2010-09-09"
Description: The IAM roles and the interruption queue that Tenon needs for one EKS cluster.

Parameters:
  ClusterName:
    Type: String
    Description: An existing EKS cluster whose authentication mode allows access entries.
    # Leaves room for the prefixes in IAM's 64-character role names.
    AllowedPattern: "[0-9A-Za-z][A-Za-z0-9_-]{0,47}"
  Namespace:
    Type: String
    Description: The namespace of Tenon's ServiceAccount.
    Default: kube-system
  ServiceAccount:
    Type: String
    Default: tenon

Resources:
  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub TenonNode-${ClusterName}
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: !Sub "ec2.${AWS::URLSuffix}"}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKSWorkerNodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKS_CNI_Policy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonSSMManagedInstanceCore

  # Without it, nodes boot and never join.
  NodeAccess:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt NodeRole.Arn
      Type: EC2_LINUX

  ControllerRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub TenonController-${ClusterName}
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: pods.eks.amazonaws.com}
            Action: [sts:AssumeRole, sts:TagSession]
      ManagedPolicyArns: [!Ref InstancePolicy, !Ref SupportPolicy]

  ControllerIdentity:
    Type: AWS::EKS::PodIdentityAssociation
    Properties:
      ClusterName: !Ref ClusterName
      Namespace: !Ref Namespace
      ServiceAccount: !Ref ServiceAccount
      RoleArn: !GetAtt ControllerRole.Arn

  # Two policies, as one may hold only 6,144 characters. Conditions are written as JSON, since their keys name the cluster.
  InstancePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Launch, tag and end the instances of one cluster.
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "LaunchFromExistingResources",
              "Effect": "Allow",
              "Action": ["ec2:CreateFleet", "ec2:RunInstances"],
              "Resource": [
                "arn:${AWS::Partition}:ec2:${AWS::Region}::image/*",
                "arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*",
                "arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*",
                "arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*",
                "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                "arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*"
              ]
            },
            {
              "Sid": "CreateOnlyWithTheClustersTags",
              "Effect": "Allow",
              "Action": ["ec2:CreateFleet", "ec2:CreateLaunchTemplate", "ec2:RunInstances"],
              "Resource": [
                "arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*",
                "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*",
                "arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*",
                "arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*",
                "arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*"
              ],
              "Condition": {
                "StringEquals": {
                  "aws:RequestTag/eks:eks-cluster-name": "${ClusterName}",
                  "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned"
                },
                "Null": {"aws:RequestTag/karpenter.sh/nodepool": "false"}
              }
            },
            {
              "Sid": "TagWhileCreating",
              "Effect": "Allow",
              "Action": "ec2:CreateTags",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:*/*",
              "Condition": {
                "StringEquals": {
                  "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned",
                  "ec2:CreateAction": ["CreateFleet", "CreateLaunchTemplate", "RunInstances"]
                }
              }
            },
            {
              "Sid": "NameOwnInstances",
              "Effect": "Allow",
              "Action": "ec2:CreateTags",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
              "Condition": {
                "StringEquals": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned"},
                "Null": {"aws:ResourceTag/karpenter.sh/nodepool": "false"},
                "ForAllValues:StringEquals": {"aws:TagKeys": ["Name", "karpenter.sh/nodeclaim"]}
              }
            },
            {
              "Sid": "UseAndDeleteOwnTemplates",
              "Effect": "Allow",
              "Action": ["ec2:CreateFleet", "ec2:DeleteLaunchTemplate", "ec2:RunInstances"],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*",
              "Condition": {
                "StringEquals": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned"},
                "Null": {"aws:ResourceTag/karpenter.sh/nodepool": "false"}
              }
            },
            {
              "Sid": "RebootAndEndOwnInstances",
              "Effect": "Allow",
              "Action": ["ec2:RebootInstances", "ec2:TerminateInstances"],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
              "Condition": {
                "StringEquals": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned"},
                "Null": {"aws:ResourceTag/karpenter.sh/nodepool": "false"}
              }
            }
          ]
        }

  SupportPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Look things up, keep instance profiles and read the interruption queue for one cluster.
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "DescribeTheRegion",
              "Effect": "Allow",
              "Action": [
                "ec2:DescribeCapacityReservations",
                "ec2:DescribeImages",
                "ec2:DescribeInstanceStatus",
                "ec2:DescribeInstanceTypeOfferings",
                "ec2:DescribeInstanceTypes",
                "ec2:DescribeInstances",
                "ec2:DescribeLaunchTemplates",
                "ec2:DescribePlacementGroups",
                "ec2:DescribeSecurityGroups",
                "ec2:DescribeSpotPriceHistory",
                "ec2:DescribeSubnets"
              ],
              "Resource": "*",
              "Condition": {"StringEquals": {"aws:RequestedRegion": "${AWS::Region}"}}
            },
            {
              "Sid": "ReadPricesAndProfiles",
              "Effect": "Allow",
              "Action": ["iam:GetInstanceProfile", "iam:ListInstanceProfiles", "pricing:GetProducts"],
              "Resource": "*"
            },
            {
              "Sid": "ResolveImageAliases",
              "Effect": "Allow",
              "Action": "ssm:GetParameter",
              "Resource": "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*"
            },
            {
              "Sid": "DescribeTheCluster",
              "Effect": "Allow",
              "Action": "eks:DescribeCluster",
              "Resource": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"
            },
            {
              "Sid": "FollowZonalShifts",
              "Effect": "Allow",
              "Action": "arc-zonal-shift:GetManagedResource",
              "Resource": "*",
              "Condition": {
                "StringEquals": {
                  "arc-zonal-shift:ResourceIdentifier": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"
                }
              }
            },
            {
              "Sid": "GiveNodesTheirRole",
              "Effect": "Allow",
              "Action": "iam:PassRole",
              "Resource": "${NodeRole.Arn}",
              "Condition": {"StringEquals": {"iam:PassedToService": ["ec2.amazonaws.com", "ec2.amazonaws.com.cn"]}}
            },
            {
              "Sid": "KeepOwnInstanceProfiles",
              "Effect": "Allow",
              "Action": [
                "iam:AddRoleToInstanceProfile",
                "iam:CreateInstanceProfile",
                "iam:DeleteInstanceProfile",
                "iam:RemoveRoleFromInstanceProfile",
                "iam:TagInstanceProfile"
              ],
              "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/karpenter/${AWS::Region}/${ClusterName}/*"
            },
            {
              "Sid": "ReadInterruptions",
              "Effect": "Allow",
              "Action": ["sqs:DeleteMessage", "sqs:GetQueueUrl", "sqs:ReceiveMessage"],
              "Resource": "${Queue.Arn}"
            }
          ]
        }

  Queue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub tenon-${ClusterName}
      # A spot warning is worth nothing after two minutes.
      MessageRetentionPeriod: 300
      SqsManagedSseEnabled: true

  # A message ends an instance, so only the rule below may send one.
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition: {ArnEquals: {"aws:SourceArn": !GetAtt Interruptions.Arn}}
          - Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt Queue.Arn
            Condition: {Bool: {"aws:SecureTransport": "false"}}

  Interruptions:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2, aws.health]
        detail-type:
          - AWS Health Event
          - EC2 Capacity Reservation Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Instance State-change Notification
          - EC2 Spot Instance Interruption Warning
      Targets:
        - {Id: tenon, Arn: !GetAtt Queue.Arn}

Outputs:
  NodeRole:
    Description: For spec.role of an EC2NodeClass.
    Value: !Ref NodeRole
  InterruptionQueue:
    Description: For the chart's settings.interruptionQueue.
    Value: !GetAtt Queue.QueueName
  ControllerPolicies:
    Description: To attach to a role of your own, for IRSA.
    Value: !Sub ${InstancePolicy},${SupportPolicy}
