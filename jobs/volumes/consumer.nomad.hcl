# Adds a line to a file in a volume and prints the file. Each run shows one line more.
#
#   nomad job run jobs/volumes/consumer.nomad.hcl
#   nomad alloc logs <the allocation ID that it prints>

variable "volume" {
  description = "The volume's ID in Nomad."
  type        = string
  default     = "data"
}

variable "access_mode" {
  description = "One of the volume's capabilities."
  type        = string
  default     = "single-node-writer"
}

variable "image" {
  description = "An image with a shell, to run under docker. Empty means the exec driver: Nomad mounts no volume under raw_exec."
  type        = string
  default     = ""
}

job "pannier-example" {
  type = "batch"

  # Nomad runs a finished batch job again only if it has changed.
  meta {
    run = uuidv4()
  }

  group "example" {
    volume "data" {
      type            = "csi"
      source          = var.volume
      access_mode     = var.access_mode
      attachment_mode = "file-system"
    }

    task "write" {
      driver = var.image == "" ? "exec" : "docker"

      config {
        image   = var.image == "" ? null : var.image
        command = "/bin/sh"
        args    = ["-c", "echo \"written by $NOMAD_ALLOC_ID\" >> /data/log && cat /data/log"]
      }

      volume_mount {
        volume      = "data"
        destination = "/data"
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
